// The strings for verbs' enums, and conversions of static rates. Programs and their tests match on the
// strings, so they are the usual ones.
#include <infiniband/verbs.h>

#include <algorithm>
#include <array>

#include "support/names.h"
#include "verbs/export.h"

namespace {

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
  return rdmapmd::name_in(std::array{"unknown", "InfiniBand channel adapter", "InfiniBand switch", "InfiniBand router",
      "iWARP NIC", "usNIC", "usNIC UDP", "unspecified"}, type);
}

RDMAPMD_EXPORT const char* ibv_port_state_str(ibv_port_state state) {
  return rdmapmd::name_in(std::array{"no state change (NOP)", "down", "init", "armed", "active", "active defer"}, state);
}

RDMAPMD_EXPORT const char* ibv_wr_opcode_str(ibv_wr_opcode opcode) {
  return rdmapmd::name_in(std::array{"rdma-write", "rdma-write-with-imm", "send", "send-with-imm", "rdma-read",
      "atomic-cmp-and-swp", "atomic-fetch-and-add", "local-inv", "bind-mw", "send-with-inv", "tso", "driver1",
      "unknown", "unknown", "flush", "atomic-write"}, opcode);
}
// clang-format on

RDMAPMD_EXPORT const char* ibv_event_type_str(ibv_event_type event) { return rdmapmd::name_of(event); }
RDMAPMD_EXPORT const char* ibv_wc_status_str(ibv_wc_status status) { return rdmapmd::name_of(status); }
