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
  uint32_t depth = 0;       // the outstanding WRs of one QP. With 0, send_depth() chooses
  uint32_t iterations = 0;  // the messages of one QP, or 0 for no limit
  uint32_t lcores = 1;      // at each end
  bool verify = false;
  bool mempool = false;
  bool xrc = false;
  bool uc = false;
  bool ud = false;
  bool bidirectional = false;
  bool cm = false;
  bool srq_size_given = false;
  bool qps_given = false;

  // The size of the SRQ. If each receive WR needs a buffer of its own, large messages get fewer WRs than the
  // default.
  [[nodiscard]] uint32_t receives() const;
  // The most WRs that a QP has outstanding. If each needs a buffer of its own, large messages get fewer.
  [[nodiscard]] uint32_t send_depth() const;
  // The part that one lcore runs.
  [[nodiscard]] Workload share_of(uint32_t lcore) const;
  [[nodiscard]] bool pingpong() const { return mode == "pingpong"; }
  [[nodiscard]] bool one_sided() const { return mode == "write" || mode == "read" || mode == "atomic"; }
  [[nodiscard]] bool unreliable() const { return uc || ud; }
  // Throws Failure if a field is out of range, or does not suit the others.
  void validate() const;
};

// Reads a count such as 100, 4K or 2MiB, where K is 1,024. Throws Failure.
uint32_t parse_size(std::string_view text);

void to_json(nlohmann::json& json, const Workload& workload);
void from_json(const nlohmann::json& json, Workload& workload);

}  // namespace testrdma
