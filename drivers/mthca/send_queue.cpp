#include "mthca/send_queue.h"

#include "wire/headers.h"

namespace rdmapmd::mthca {
namespace {

uint8_t* write_inline(uint8_t* place, std::span<const ibv_sge> parts) {
  size_t size = 0;
  for (const ibv_sge& part : parts) {
    uint8_t* const to = place + sizeof(Be32) + std::exchange(size, size + part.length);
    if (part.length - 1 < 64)
      copy_short(to, bytes_in(part).data(), part.length);
    else
      std::ranges::copy(bytes_in(part), to);
  }
  return close_inline_segment(place, size);
}

}  // namespace

inline void SendQueue::finish(SendRing& ring, const ibv_send_wr& wr, uint8_t* start, const uint8_t* end) {
  const unsigned flags = wr.send_flags | forced_flags_;
  const auto bit = [flags](unsigned flag, uint32_t own) { return (flags & flag) != 0 ? own : 0; };
  auto& first = view<LinkSegment>(start);
  first.flags = LinkSegment::kAlways | bit(IBV_SEND_SIGNALED, LinkSegment::kSignaled) |
                bit(IBV_SEND_SOLICITED, LinkSegment::kSolicited);
  first.immediate = immediate_of(wr);
  ids_[ring.slot(ring.head)] = wr.wr_id;
  link(ring, start, end, base_, kOpcodes[wr.opcode], bit(IBV_SEND_FENCE, LinkSegment::kFence));
}

void SendQueue::write(const ibv_send_wr& wr) {
  uint8_t* const start = ring_.at(ring_.head);
  uint8_t* end = start + sizeof(LinkSegment);
  if (datagrams_) {
    DatagramSegment segment = static_cast<const mellanox::Ah*>(wr.wr.ud.ah)->segment;
    segment.qp = wr.wr.ud.remote_qpn & wire::kQpNumberMask;
    segment.qkey = wr.wr.ud.remote_qkey;
    end = append(end, segment);
  } else if ((kSends >> wr.opcode & 1) == 0) {
    end = write_operands(end, wr);
  }
  if (is_inline(wr))
    end = write_inline(end, parts_of(wr));
  else
    for (const ibv_sge& part : parts_of(wr)) end = write_pointer(end, part);
  finish(ring_, wr, start, end);
}

// The copy of the ring stays in registers, which the ring itself cannot, since any store to an entry might
// change it.
[[gnu::flatten]] size_t SendQueue::write_usual(std::span<const ibv_send_wr> requests) {
  SendRing ring = ring_;
  for (const ibv_send_wr& wr : requests) {
    if (!is_usual(wr)) break;
    const ibv_sge part = *wr.sg_list;
    const bool inlined = (wr.send_flags & IBV_SEND_INLINE) != 0;
    if (part.length > most(inlined)) break;
    uint8_t* const start = ring.at(ring.head);
    uint8_t* data = start + sizeof(LinkSegment);
    if (wr.opcode < IBV_WR_SEND) data = append(data, RemoteSegment{wr.wr.rdma.remote_addr, wr.wr.rdma.rkey});
    finish(ring, wr, start, inlined ? write_inline(data, {&part, 1}) : write_pointer(data, part));
  }
  return ring.head - std::exchange(ring_.head, ring.head);
}

}  // namespace rdmapmd::mthca
