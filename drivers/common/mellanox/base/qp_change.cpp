#include "common/mellanox/base/qp_change.h"

namespace rdmapmd::mellanox {

namespace {

// By ibv_qp_state.
constexpr std::array kStates{QpState::reset,   QpState::init,       QpState::rtr,  QpState::rts,
                             QpState::drained, QpState::send_error, QpState::error};

}  // namespace

QpState state_for(ibv_qp_state state) { return kStates.at(state); }

ibv_qp_state verbs_state_of(QpState state) {
  if (state == QpState::draining) return IBV_QPS_SQD;
  return static_cast<ibv_qp_state>(std::ranges::find(kStates, state) - kStates.begin());
}

DatagramSegment datagram_segment(const ibv_ah_attr& address, uint8_t port, uint32_t pd) {
  const ibv_global_route route = address.is_global != 0 ? address.grh : ibv_global_route{};
  return {.port_and_pd = uint32_t{port} << 24 | pd,
          .global_and_path_bits = static_cast<uint8_t>(
              (address.is_global != 0 ? DatagramSegment::kGlobal : 0) | (address.src_path_bits & 0x7f)),
          .lid = address.dlid,
          .gid_index = route.sgid_index,
          .hop_limit = route.hop_limit,
          .level_class_and_flow = uint32_t{address.sl} << 28 | class_and_flow_of(route),
          .gid = wire::Address::of(route.dgid)};
}

uint32_t rights_in(const ibv_qp_attr& attributes) {
  constexpr uint32_t kRead = 1 << 15, kWrite = 1 << 14, kAtomic = 1 << 13;
  const auto right = [&](unsigned flag, uint32_t bit) {
    return (attributes.qp_access_flags & flag) != 0 ? bit : 0;
  };
  const uint32_t fetches = right(IBV_ACCESS_REMOTE_READ, kRead) | right(IBV_ACCESS_REMOTE_ATOMIC, kAtomic);
  return right(IBV_ACCESS_REMOTE_WRITE, kWrite) | (attributes.max_dest_rd_atomic != 0 ? fetches : 0);
}

}  // namespace rdmapmd::mellanox
