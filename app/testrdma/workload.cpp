#include "workload.h"

#include <rte_config.h>

#include <nlohmann/json.hpp>

#include "failure.h"

namespace testrdma {
namespace {

void require_range(std::string_view name, uint32_t value, uint32_t least, uint32_t most) {
  if (value < least || value > most) throw Failure("{} is {}: give {} to {}", name, value, least, most);
}

}  // namespace

uint32_t Workload::receives() const {
  constexpr uint32_t kReceiveMemory = 64U << 20;
  if (srq_size_given || (!verify && !mempool)) return srq_size;
  return std::clamp(kReceiveMemory / std::max(size, 1U), 1U, srq_size);
}

void Workload::validate() const {
  if (mode != "stream" && mode != "pingpong") throw Failure("mode is {:?}: give stream or pingpong", mode);
  require_range("size", size, 0, 1U << 31);
  require_range("qps", qps, 1, 100'000);
  require_range("burst", burst, 1, 256);
  require_range("srq-size", srq_size, 1, 1U << 16);
  require_range("timeout", timeout, 1, 31);
  constexpr uint32_t kLargestMbuf = UINT16_MAX - RTE_PKTMBUF_HEADROOM;
  if (mempool && size > kLargestMbuf)
    throw Failure("size is {}, and an mbuf holds {}: lower it, or leave out --mempool", size, kLargestMbuf);
}

void to_json(nlohmann::json& json, const Workload& workload) {
  json = {{"mode", workload.mode},     {"size", workload.size},           {"qps", workload.qps},
          {"burst", workload.burst},   {"srq_size", workload.receives()}, {"timeout", workload.timeout},
          {"verify", workload.verify}, {"mempool", workload.mempool},     {"xrc", workload.xrc}};
}

void from_json(const nlohmann::json& json, Workload& workload) {
  workload = {
      json.at("mode"),    json.at("size"),   json.at("qps"),     json.at("burst"), json.at("srq_size"),
      json.at("timeout"), json.at("verify"), json.at("mempool"), json.at("xrc"),   true};
  workload.validate();
}

}  // namespace testrdma
