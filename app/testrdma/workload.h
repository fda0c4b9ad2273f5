#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>

namespace testrdma {

// The traffic of one run. The client chooses it and tells the server.
struct Workload {
  std::string mode = "stream";
  uint32_t size = 64;
  uint32_t qps = 1;
  uint32_t burst = 32;
  uint32_t srq_size = 1024;
  uint32_t timeout = 14;
  bool verify = false;
  bool mempool = false;
  bool xrc = false;
  bool srq_size_given = false;

  // The size of the SRQ. If each receive WR needs a buffer of its own, large messages get fewer WRs than the
  // default.
  [[nodiscard]] uint32_t receives() const;
  [[nodiscard]] bool pingpong() const { return mode == "pingpong"; }
  // Throws Failure if a field is out of range.
  void validate() const;
};

void to_json(nlohmann::json& json, const Workload& workload);
void from_json(const nlohmann::json& json, Workload& workload);

}  // namespace testrdma
