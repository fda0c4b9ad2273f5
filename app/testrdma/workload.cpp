#include "workload.h"

#include <rte_config.h>
#include <strings.h>

#include <charconv>
#include <nlohmann/json.hpp>

#include "failure.h"

namespace testrdma {
namespace {

constexpr uint64_t kBufferMemory = 64U << 20;

void require_range(std::string_view name, uint32_t value, uint32_t least, uint32_t most) {
  if (value < least || value > most) throw Failure("{} is {}: give {} to {}", name, value, least, most);
}

void refuse_if(bool wrong, std::string_view reason) {
  if (wrong) throw Failure("{}", reason);
}

}  // namespace

uint32_t Workload::receives() const {
  if (srq_size_given || (!verify && !mempool)) return srq_size;
  return static_cast<uint32_t>(std::clamp<uint64_t>(kBufferMemory / std::max(size, 1U), 1, srq_size));
}

uint32_t Workload::send_depth() const {
  if (depth != 0) return depth;
  const uint32_t usual = std::max(32U, 1024 / qps);
  if (!verify || !one_sided()) return usual;
  return static_cast<uint32_t>(std::clamp<uint64_t>(kBufferMemory / qps / std::max(size, 1U), 1, usual));
}

Workload Workload::share_of(uint32_t lcore) const {
  Workload share = *this;
  share.qps = qps / lcores + (lcore < qps % lcores ? 1 : 0);
  share.lcores = 1;
  return share;
}

void Workload::validate() const {
  if (mode != "stream" && !pingpong() && !one_sided())
    throw Failure("mode is {:?}: give stream, pingpong, write, read or atomic", mode);
  require_range("size", size, 0, 1U << 31);
  require_range("qps", qps, 1, 100'000);
  require_range("burst", burst, 1, 256);
  require_range("srq-size", srq_size, 1, 1U << 16);
  require_range("timeout", timeout, 1, 31);
  require_range("depth", depth, 0, 1U << 14);
  require_range("lcores", lcores, 1, qps);
  const uint32_t largest_mbuf = UINT16_MAX - RTE_PKTMBUF_HEADROOM;
  if (mempool && size > largest_mbuf)
    throw Failure("size is {}, and an mbuf holds {}: lower it, or leave out --mempool", size, largest_mbuf);
  refuse_if(int{xrc} + int{uc} + int{ud} > 1, "a QP has one type: give one of --xrc, --uc and --ud");
  refuse_if(cm && (xrc || unreliable()), "--cm connects only RC QPs: leave it out");
  refuse_if(ud && one_sided(), "UD has only sends: give the mode stream or pingpong");
  refuse_if(uc && one_sided() && mode != "write", "UC has no reads or atomics: leave out --uc");
  refuse_if(uc && one_sided() && verify, "--verify reads each write back, and UC has no reads: leave it out");
  refuse_if(mempool && one_sided(), "--mempool feeds the SRQ, which only sends use: leave it out");
  refuse_if(pingpong() && bidirectional, "pingpong goes both ways already: leave out --bidirectional");
  refuse_if(pingpong() && depth != 0, "pingpong has one message outstanding: leave out --depth");
}

uint32_t parse_size(std::string_view text) {
  constexpr std::array<std::pair<const char*, int>, 7> kUnits{
      {{"", 0}, {"K", 10}, {"KiB", 10}, {"M", 20}, {"MiB", 20}, {"G", 30}, {"GiB", 30}}};
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  const std::string given(end, text.end());
  for (const auto& [unit, shift] : kUnits)
    if (error == std::errc() && strcasecmp(unit, given.c_str()) == 0 && number <= UINT32_MAX >> shift)
      return number << shift;
  throw Failure("{:?} is not a number from 0 to {}, such as 100 or 4K", text, UINT32_MAX);
}

void to_json(nlohmann::json& json, const Workload& workload) {
  json = {{"mode", workload.mode},
          {"size", workload.mode == "atomic" ? sizeof(uint64_t) : workload.size},
          {"qps", workload.qps},
          {"burst", workload.burst},
          {"srq_size", workload.receives()},
          {"timeout", workload.timeout},
          {"depth", workload.depth},
          {"iterations", workload.iterations},
          {"lcores", workload.lcores},
          {"verify", workload.verify},
          {"mempool", workload.mempool},
          {"xrc", workload.xrc},
          {"uc", workload.uc},
          {"ud", workload.ud},
          {"bidirectional", workload.bidirectional},
          {"cm", workload.cm}};
}

// A key that is left out keeps its default.
void from_json(const nlohmann::json& json, Workload& workload) {
  workload = {.srq_size_given = true, .qps_given = true};
  const auto read = [&json](const char* key, auto& field) { field = json.value(key, field); };
  read("mode", workload.mode);
  read("size", workload.size);
  read("qps", workload.qps);
  read("burst", workload.burst);
  read("srq_size", workload.srq_size);
  read("timeout", workload.timeout);
  read("depth", workload.depth);
  read("iterations", workload.iterations);
  read("lcores", workload.lcores);
  read("verify", workload.verify);
  read("mempool", workload.mempool);
  read("xrc", workload.xrc);
  read("uc", workload.uc);
  read("ud", workload.ud);
  read("bidirectional", workload.bidirectional);
  read("cm", workload.cm);
  workload.validate();
}

}  // namespace testrdma
