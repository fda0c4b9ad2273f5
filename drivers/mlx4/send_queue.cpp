#include "mlx4/send_queue.h"

#include "support/verbs_rules.h"
#include "wire/headers.h"

namespace rdmapmd::mlx4 {
namespace {

BindSegment bind_segment(const ibv_send_wr& wr) {
  using B = BindSegment;
  const auto& [window, key, info] = wr.bind_mw;
  const auto has = [&wr](unsigned flag, uint32_t bit) {
    return (wr.bind_mw.bind_info.mw_access_flags & flag) != 0 ? bit : 0;
  };
  return {has(IBV_ACCESS_REMOTE_ATOMIC, B::kAtomic) | has(IBV_ACCESS_REMOTE_WRITE, B::kWrite) |
              has(IBV_ACCESS_REMOTE_READ, B::kRead),
          (window->type == IBV_MW_TYPE_2 ? B::kType2 : 0) | has(IBV_ACCESS_ZERO_BASED, B::kZeroBased),
          key_after_bind(wr),
          info.mr != nullptr ? info.mr->lkey : 0,
          info.addr,
          info.length};
}

uint8_t* write_gathered(uint8_t* entry, const uint8_t* place, std::span<const ibv_sge> parts) {
  std::array<uint8_t, 1024> joined;
  uint8_t* end = joined.data();
  for (const ibv_sge& part : parts) end = std::ranges::copy(bytes_in(part), end).out;
  return write_inline(entry, static_cast<size_t>(place - entry), {joined.data(), end});
}

// The words of the control segment that follow from the flags, by those flags.
struct FlagWords {
  uint32_t size, flags;
};
constexpr unsigned kControlFlags = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED;
constexpr auto kFlagWords = [] {
  std::array<FlagWords, kControlFlags + 1> all{};
  for (unsigned flags = 0; flags < all.size(); ++flags) {
    const auto bit = [flags](unsigned flag, uint32_t own) { return (flags & flag) != 0 ? own : 0; };
    all[flags] = {bit(IBV_SEND_FENCE, ControlSegment::kFence),
                  bit(IBV_SEND_SIGNALED, ControlSegment::kSignaled) |
                      bit(IBV_SEND_SOLICITED, ControlSegment::kSolicited)};
  }
  return all;
}();

// Ends an entry whose other segments are written.
void write_control(uint8_t* start, const uint8_t* end, FlagWords words, Be32 immediate) {
  auto& control = view<ControlSegment>(start);
  control.size = words.size | static_cast<uint32_t>(end - start) / 16;
  control.flags = words.flags;
  control.immediate = immediate;
}

// Backwards, so that the first word of each chunk is its last to change.
uint8_t* write_pointers(uint8_t* place, std::span<const ibv_sge> parts) {
  for (size_t i = parts.size(); i-- > 0;) write_pointer(place + i * sizeof(DataSegment), parts[i]);
  return place + parts.size() * sizeof(DataSegment);
}

}  // namespace

void SendQueue::write(const ibv_send_wr& wr) {
  const uint32_t kind = 1U << wr.opcode;
  const SendOpcode opcode = kOpcodes[wr.opcode];
  FlagWords words = kFlagWords[(wr.send_flags | forced_flags_) & kControlFlags];
  uint8_t* const start = ring_.at(ring_.head);
  uint8_t* end = start + sizeof(ControlSegment);
  bool ready = true;
  if (xrc_) words.flags |= wr.qp_type.xrc.remote_srqn << 8;
  if (datagrams_) {
    ready = write_address(wr, view<DatagramSegment>(end), opcode);
    end += sizeof(DatagramSegment);
  } else if (wr.opcode == IBV_WR_LOCAL_INV) {
    end = append(end, InvalidateSegment{.key = wr.invalidate_rkey});
  } else if (wr.opcode == IBV_WR_BIND_MW) {
    end = append(end, bind_segment(wr));
  } else if ((kind & (kSends | bits({IBV_WR_SEND_WITH_INV}))) == 0) {
    end = write_operands(end, wr);
  }
  if ((kind & kLocal) != 0)
    words.flags |= ControlSegment::kStrongOrder;
  else
    end = is_inline(wr) ? write_gathered(start, end, parts_of(wr)) : write_pointers(end, parts_of(wr));
  write_control(start, end, words,
                wr.opcode == IBV_WR_SEND_WITH_INV ? Be32(wr.invalidate_rkey) : immediate_of(wr));
  ids_[ring_.slot(ring_.head)] = wr.wr_id;
  if (ready) hand_over(ring_, ring_.head, opcode);
  advance(ring_);
}

// The copy of the ring stays in registers, which the ring itself cannot, since any store to an entry might
// change it.
template <bool kXrc>
[[gnu::flatten]] size_t SendQueue::write_usual_of(std::span<const ibv_send_wr> requests) {
  SendRing ring = ring_;
  for (const ibv_send_wr& wr : requests) {
    if (!is_usual(wr)) break;
    const uint32_t opcode = wr.opcode;
    const unsigned flags = wr.send_flags | forced_flags_;
    const ibv_sge part = *wr.sg_list;
    const bool inlined = (flags & IBV_SEND_INLINE) != 0;
    if (part.length > most(inlined)) break;
    const Be32 immediate = immediate_of(wr);
    ids_[ring.slot(ring.head)] = wr.wr_id;
    uint8_t* const start = ring.at(ring.head);
    const auto write_data = [&](size_t offset) __attribute__((always_inline)) {
      return inlined ? write_inline(start, offset, bytes_in(part)) : write_pointer(start + offset, part);
    };
    const uint8_t* end = nullptr;
    if (opcode >= IBV_WR_SEND) {
      end = write_data(sizeof(ControlSegment));
    } else {
      append(start + sizeof(ControlSegment), RemoteSegment{wr.wr.rdma.remote_addr, wr.wr.rdma.rkey});
      end = write_data(sizeof(ControlSegment) + sizeof(RemoteSegment));
    }
    FlagWords words = kFlagWords[flags & kControlFlags];
    if constexpr (kXrc) words.flags |= wr.qp_type.xrc.remote_srqn << 8;
    write_control(start, end, words, immediate);
    hand_over(ring, ring.head, kOpcodes[opcode]);
    advance(ring);
  }
  return ring.head - std::exchange(ring_.head, ring.head);
}

// False if the request has to wait.
bool SendQueue::write_address(const ibv_send_wr& wr, DatagramSegment& segment, SendOpcode opcode) {
  const auto& handle = *static_cast<const mellanox::Ah*>(wr.wr.ud.ah);
  const Neighbour::State next_hop = handle.next_hop->state();
  segment = handle.segment;
  segment.qp = wr.wr.ud.remote_qpn & wire::kQpNumberMask;
  segment.qkey = wr.wr.ud.remote_qkey;
  segment.mac = next_hop.mac;
  if (next_hop.resolved || next_hop.failed || qp_.state() == QpState::error) [[likely]]
    return true;
  holds_[ring_.slot(ring_.head)] = {handle.next_hop, opcode};
  ++held_;
  return false;
}

size_t SendQueue::write_usual(std::span<const ibv_send_wr> requests) {
  return xrc_ ? write_usual_of<true>(requests) : write_usual_of<false>(requests);
}

void SendQueue::ring_doorbell() {
  auto& qp = static_cast<QueuePair&>(qp_);
  const bool copies =
      ring_.head - std::exchange(rung_, ring_.head) == 1 && blue_flame_ != nullptr && held_ == 0;
  if (!copies || !qp.ring_with_copy(*blue_flame_)) qp.ring();
}

void SendQueue::release_datagrams(bool even_without_address) {
  for (uint32_t index = ring_.tail; held_ != 0 && index != ring_.head; ++index) {
    Held& held = holds_[ring_.slot(index)];
    if (held.next_hop == nullptr) continue;
    const Neighbour::State next_hop = held.next_hop->state();
    if (!next_hop.resolved && !next_hop.failed && !even_without_address) return;
    view<DatagramSegment>(ring_.at(index) + sizeof(ControlSegment)).mac = next_hop.mac;
    hand_over(ring_, index, held.opcode);
    held = {};
    --held_;
    group_.unrung.push_back(*this);
  }
}

void SendQueue::clear() {
  unlink();
  rung_ = held_ = 0;
  std::ranges::fill(holds_, Held{});
}

}  // namespace rdmapmd::mlx4
