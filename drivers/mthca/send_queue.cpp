#include "mthca/send_queue.h"

#include "wire/headers.h"

namespace rdmapmd::mthca {
namespace {

uint8_t* write_inline(uint8_t* pos, std::span<const ibv_sge> sges) {
  size_t size = 0;
  for (const ibv_sge& sge : sges) {
    uint8_t* const to = pos + sizeof(Be32) + std::exchange(size, size + sge.length);
    if (sge.length - 1 < 64)
      copy_short(to, sge_bytes(sge).data(), sge.length);
    else
      std::ranges::copy(sge_bytes(sge), to);
  }
  return close_inline_segment(pos, size);
}

}  // namespace

inline void SendQueue::finish_wqe(SendRing& ring, const ibv_send_wr& wr, uint8_t* start, const uint8_t* end) {
  const unsigned flags = wr.send_flags | forced_flags_;
  const auto bit = [flags](unsigned flag, uint32_t own) { return (flags & flag) != 0 ? own : 0; };
  auto& next_segment = view<NextSegment>(start);
  next_segment.flags = NextSegment::kAlwaysSet | bit(IBV_SEND_SIGNALED, NextSegment::kCqUpdate) |
                       bit(IBV_SEND_SOLICITED, NextSegment::kSolicited);
  next_segment.immediate = immediate_of(wr);
  wr_ids_[ring.slot(ring.head)] = wr.wr_id;
  link_wqe(ring, start, end, wqe_base_, kHwOpcodes[wr.opcode], bit(IBV_SEND_FENCE, NextSegment::kFence));
}

void SendQueue::write_wqe(const ibv_send_wr& wr) {
  uint8_t* const start = ring_.at(ring_.head);
  uint8_t* end = start + sizeof(NextSegment);
  if (is_ud_) {
    auto segment = view<DatagramSegment>(static_cast<const mellanox::Ah*>(wr.wr.ud.ah)->vector.data());
    segment.dest_qpn = wr.wr.ud.remote_qpn & wire::kQpNumberMask;
    segment.qkey = wr.wr.ud.remote_qkey;
    end = append(end, segment);
  } else if ((kSends >> wr.opcode & 1) == 0) {
    end = write_remote_segments(end, wr);
  }
  if (is_inline(wr))
    end = write_inline(end, sges_of(wr));
  else
    for (const ibv_sge& sge : sges_of(wr)) end = write_data_segment(end, sge);
  finish_wqe(ring_, wr, start, end);
}

// A local copy of the ring stays in registers. The member would be loaded again after each store to a WQE.
[[gnu::flatten]] size_t SendQueue::write_fast_path(std::span<const ibv_send_wr> wrs) {
  SendRing ring = ring_;
  for (const ibv_send_wr& wr : wrs) {
    if (!is_fast_path(wr)) break;
    const ibv_sge sge = *wr.sg_list;
    const bool inlined = (wr.send_flags & IBV_SEND_INLINE) != 0;
    if (sge.length > max_length(inlined)) break;
    uint8_t* const start = ring.at(ring.head);
    uint8_t* data = start + sizeof(NextSegment);
    if (wr.opcode < IBV_WR_SEND) data = append(data, RaddrSegment{wr.wr.rdma.remote_addr, wr.wr.rdma.rkey});
    finish_wqe(ring, wr, start, inlined ? write_inline(data, {&sge, 1}) : write_data_segment(data, sge));
  }
  return ring.head - std::exchange(ring_.head, ring.head);
}

}  // namespace rdmapmd::mthca
