#include "common/mellanox/hcr/qp_context.h"

namespace rdmapmd::mellanox {

DatagramSegment datagram_segment(const ibv_ah_attr& address, uint8_t port, uint32_t pd) {
  const ibv_global_route route = address.is_global != 0 ? address.grh : ibv_global_route{};
  return {.port_pd = uint32_t{port} << 24 | pd,
          .g_slid = static_cast<uint8_t>((address.is_global != 0 ? DatagramSegment::kGrh : 0) |
                                         (address.src_path_bits & 0x7f)),
          .lid = address.dlid,
          .gid_index = route.sgid_index,
          .hop_limit = route.hop_limit,
          .sl_tclass_flowlabel = uint32_t{address.sl} << 28 | tclass_flowlabel_of(route),
          .gid = wire::Address::of(route.dgid)};
}

uint32_t remote_access_bits(const ibv_qp_attr& attributes) {
  constexpr uint32_t kRre = 1 << 15, kRwe = 1 << 14, kRae = 1 << 13;
  const auto flag = [&](unsigned access, uint32_t bit) {
    return (attributes.qp_access_flags & access) != 0 ? bit : 0;
  };
  const uint32_t rd_atomic = flag(IBV_ACCESS_REMOTE_READ, kRre) | flag(IBV_ACCESS_REMOTE_ATOMIC, kRae);
  return flag(IBV_ACCESS_REMOTE_WRITE, kRwe) | (attributes.max_dest_rd_atomic != 0 ? rd_atomic : 0);
}

}  // namespace rdmapmd::mellanox
