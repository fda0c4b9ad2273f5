// The strings for verbs' enums, and conversions of static rates. Programs and their tests match on the
// strings, so they are the usual ones.
#include <infiniband/verbs.h>

#include <algorithm>
#include <array>

#include "verbs/export.h"

namespace {

template <size_t kCount>
const char* name_of(int value, const std::array<const char*, kCount>& names) {
  return static_cast<size_t>(value) < kCount ? names[static_cast<size_t>(value)] : "unknown";
}

struct Rate {
  ibv_rate rate;
  int multiple;  // the rate as a multiple of 2.5 Gb/s, or -1
  int mbps;
};

// clang-format off
constexpr std::array<Rate, 21> kRates{{
    {IBV_RATE_2_5_GBPS, 1, 2500}, {IBV_RATE_5_GBPS, 2, 5000}, {IBV_RATE_10_GBPS, 4, 10000},
    {IBV_RATE_20_GBPS, 8, 20000}, {IBV_RATE_30_GBPS, 12, 30000}, {IBV_RATE_40_GBPS, 16, 40000},
    {IBV_RATE_60_GBPS, 24, 60000}, {IBV_RATE_80_GBPS, 32, 80000}, {IBV_RATE_120_GBPS, 48, 120000},
    {IBV_RATE_14_GBPS, -1, 14062}, {IBV_RATE_56_GBPS, -1, 56250}, {IBV_RATE_112_GBPS, -1, 112500},
    {IBV_RATE_168_GBPS, -1, 168750}, {IBV_RATE_25_GBPS, -1, 25781}, {IBV_RATE_100_GBPS, -1, 103125},
    {IBV_RATE_200_GBPS, -1, 206250}, {IBV_RATE_300_GBPS, -1, 309375}, {IBV_RATE_28_GBPS, 11, 28125},
    {IBV_RATE_50_GBPS, 20, 53125}, {IBV_RATE_400_GBPS, 160, 425000}, {IBV_RATE_600_GBPS, 240, 637500}}};
// clang-format on

template <class Key>
Rate rate_with(Key Rate::* field, Key key) {
  const auto* found = std::ranges::find(kRates, key, field);
  return found == kRates.end() || static_cast<int>(key) < 0 ? Rate{IBV_RATE_MAX, -1, -1} : *found;
}

}  // namespace

RDMAPMD_EXPORT int ibv_rate_to_mult(ibv_rate rate) { return rate_with(&Rate::rate, rate).multiple; }
RDMAPMD_EXPORT int ibv_rate_to_mbps(ibv_rate rate) { return rate_with(&Rate::rate, rate).mbps; }
RDMAPMD_EXPORT ibv_rate mult_to_ibv_rate(int mult) { return rate_with(&Rate::multiple, mult).rate; }
RDMAPMD_EXPORT ibv_rate mbps_to_ibv_rate(int mbps) { return rate_with(&Rate::mbps, mbps).rate; }

// clang-format off
RDMAPMD_EXPORT const char* ibv_node_type_str(ibv_node_type type) {
  return name_of(type, std::array{"unknown", "InfiniBand channel adapter", "InfiniBand switch", "InfiniBand router",
      "iWARP NIC", "usNIC", "usNIC UDP", "unspecified"});
}

RDMAPMD_EXPORT const char* ibv_port_state_str(ibv_port_state state) {
  return name_of(state, std::array{"no state change (NOP)", "down", "init", "armed", "active", "active defer"});
}

RDMAPMD_EXPORT const char* ibv_event_type_str(ibv_event_type event) {
  return name_of(event, std::array{"CQ error", "local work queue catastrophic error",
      "invalid request local work queue error", "local access violation work queue error",
      "communication established", "send queue drained", "path migrated", "path migration request error",
      "local catastrophic error", "port active", "port error", "LID change", "P_Key change", "SM change",
      "SRQ catastrophic error", "SRQ limit reached", "last WQE reached", "client reregistration",
      "GID table change", "WQ fatal"});
}

RDMAPMD_EXPORT const char* ibv_wr_opcode_str(ibv_wr_opcode opcode) {
  return name_of(opcode, std::array{"rdma-write", "rdma-write-with-imm", "send", "send-with-imm", "rdma-read",
      "atomic-cmp-and-swp", "atomic-fetch-and-add", "local-inv", "bind-mw", "send-with-inv", "tso", "driver1",
      "unknown", "unknown", "flush", "atomic-write"});
}

RDMAPMD_EXPORT const char* ibv_wc_status_str(ibv_wc_status status) {
  return name_of(status, std::array{"success", "local length error", "local QP operation error",
      "local EE context operation error", "local protection error", "Work Request Flushed Error",
      "memory management operation error", "bad response error", "local access error",
      "remote invalid request error", "remote access error", "remote operation error",
      "transport retry counter exceeded", "RNR retry counter exceeded", "local RDD violation error",
      "remote invalid RD request", "aborted error", "invalid EE context number", "invalid EE context state",
      "fatal error", "response timeout error", "general error", "TM error", "TM software rendezvous"});
}
// clang-format on
