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

uint8_t* write_inline_sges(uint8_t* wqe, const uint8_t* pos, std::span<const ibv_sge> sges) {
  std::array<uint8_t, 1024> gathered;
  uint8_t* end = gathered.data();
  for (const ibv_sge& sge : sges) end = std::ranges::copy(sge_bytes(sge), end).out;
  return write_inline(wqe, static_cast<size_t>(pos - wqe), {gathered.data(), end});
}

// The control segment's bits for each combination of send flags, so that posting needs no branch for them.
struct ControlWords {
  uint32_t fence, flags;
};
constexpr unsigned kControlFlags = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED;
constexpr auto kControlWords = [] {
  std::array<ControlWords, kControlFlags + 1> all{};
  for (unsigned flags = 0; flags < all.size(); ++flags) {
    const auto bit = [flags](unsigned flag, uint32_t own) { return (flags & flag) != 0 ? own : 0; };
    all[flags] = {bit(IBV_SEND_FENCE, ControlSegment::kFence),
                  bit(IBV_SEND_SIGNALED, ControlSegment::kSignaled) |
                      bit(IBV_SEND_SOLICITED, ControlSegment::kSolicited)};
  }
  return all;
}();

// Writes the control segment, except its owner word, of a WQE whose other segments end at `end`.
void write_control(uint8_t* start, const uint8_t* end, ControlWords words, Be32 immediate) {
  auto& control = view<ControlSegment>(start);
  control.fence_size = words.fence | static_cast<uint32_t>(end - start) / 16;
  control.srcrb_flags = words.flags;
  control.immediate = immediate;
}

// The segments are written backwards, so that the first word of each prefetch chunk is written last.
uint8_t* write_data_segments(uint8_t* pos, std::span<const ibv_sge> sges) {
  for (size_t i = sges.size(); i-- > 0;) write_data_segment(pos + i * sizeof(DataSegment), sges[i]);
  return pos + sges.size() * sizeof(DataSegment);
}

}  // namespace

void SendQueue::write_wqe(const ibv_send_wr& wr) {
  const uint32_t kind = 1U << wr.opcode;
  const SendOpcode opcode = kHwOpcodes[wr.opcode];
  ControlWords words = kControlWords[(wr.send_flags | forced_flags_) & kControlFlags];
  uint8_t* const start = ring_.at(ring_.head);
  uint8_t* end = start + sizeof(ControlSegment);
  bool ready = true;
  if (xrc_) words.flags |= wr.qp_type.xrc.remote_srqn << 8;
  if (is_ud_) {
    ready = write_datagram_segment(wr, view<DatagramSegment>(end), opcode);
    end += sizeof(DatagramSegment);
  } else if (wr.opcode == IBV_WR_LOCAL_INV) {
    end = append(end, InvalidateSegment{.key = wr.invalidate_rkey});
  } else if (wr.opcode == IBV_WR_BIND_MW) {
    end = append(end, bind_segment(wr));
  } else if ((kind & (kSends | opcode_mask({IBV_WR_SEND_WITH_INV}))) == 0) {
    end = write_remote_segments(end, wr);
  }
  if ((kind & kLocal) != 0)
    words.flags |= ControlSegment::kStrongOrder;
  else
    end = is_inline(wr) ? write_inline_sges(start, end, sges_of(wr)) : write_data_segments(end, sges_of(wr));
  write_control(start, end, words,
                wr.opcode == IBV_WR_SEND_WITH_INV ? Be32(wr.invalidate_rkey) : immediate_of(wr));
  wr_ids_[ring_.slot(ring_.head)] = wr.wr_id;
  if (ready) set_hw_owned(ring_, ring_.head, opcode);
  advance_head(ring_);
}

// A local copy of the ring stays in registers. The member would be loaded again after each store to a WQE.
template <bool kXrc>
[[gnu::flatten]] size_t SendQueue::write_fast_path_for(std::span<const ibv_send_wr> wrs) {
  SendRing ring = ring_;
  for (const ibv_send_wr& wr : wrs) {
    if (!is_fast_path(wr)) break;
    const uint32_t opcode = wr.opcode;
    const unsigned flags = wr.send_flags | forced_flags_;
    const ibv_sge sge = *wr.sg_list;
    const bool inlined = (flags & IBV_SEND_INLINE) != 0;
    if (sge.length > max_length(inlined)) break;
    const Be32 immediate = immediate_of(wr);
    wr_ids_[ring.slot(ring.head)] = wr.wr_id;
    uint8_t* const start = ring.at(ring.head);
    const auto write_data = [&](size_t offset) __attribute__((always_inline)) {
      return inlined ? write_inline(start, offset, sge_bytes(sge)) : write_data_segment(start + offset, sge);
    };
    const uint8_t* end = nullptr;
    if (opcode >= IBV_WR_SEND) {
      end = write_data(sizeof(ControlSegment));
    } else {
      append(start + sizeof(ControlSegment), RaddrSegment{wr.wr.rdma.remote_addr, wr.wr.rdma.rkey});
      end = write_data(sizeof(ControlSegment) + sizeof(RaddrSegment));
    }
    ControlWords words = kControlWords[flags & kControlFlags];
    if constexpr (kXrc) words.flags |= wr.qp_type.xrc.remote_srqn << 8;
    write_control(start, end, words, immediate);
    set_hw_owned(ring, ring.head, kHwOpcodes[opcode]);
    advance_head(ring);
  }
  return ring.head - std::exchange(ring_.head, ring.head);
}

// Returns false if the WQE is held, because its next hop is unresolved.
bool SendQueue::write_datagram_segment(const ibv_send_wr& wr, DatagramSegment& segment, SendOpcode opcode) {
  const auto& ah = *static_cast<const mellanox::Ah*>(wr.wr.ud.ah);
  const Neighbour::State next_hop = ah.next_hop->state();
  segment = view<DatagramSegment>(ah.vector.data());
  segment.dest_qpn = wr.wr.ud.remote_qpn & wire::kQpNumberMask;
  segment.qkey = wr.wr.ud.remote_qkey;
  segment.mac = next_hop.mac;
  if (next_hop.resolved || next_hop.failed || qp_.state() == QpState::error) [[likely]]
    return true;
  held_wqes_[ring_.slot(ring_.head)] = {ah.next_hop, opcode};
  ++held_;
  return false;
}

size_t SendQueue::write_fast_path(std::span<const ibv_send_wr> wrs) {
  return xrc_ ? write_fast_path_for<true>(wrs) : write_fast_path_for<false>(wrs);
}

void SendQueue::write_doorbell() {
  auto& qp = static_cast<HwQp&>(qp_);
  const bool use_blue_flame =
      ring_.head - std::exchange(doorbell_head_, ring_.head) == 1 && blue_flame_ != nullptr && held_ == 0;
  if (!use_blue_flame || !qp.ring_blue_flame(*blue_flame_)) qp.ring_doorbell();
}

void SendQueue::release_datagrams(bool even_if_unresolved) {
  for (uint32_t index = ring_.tail; held_ != 0 && index != ring_.head; ++index) {
    HeldWqe& held = held_wqes_[ring_.slot(index)];
    if (held.next_hop == nullptr) continue;
    const Neighbour::State next_hop = held.next_hop->state();
    if (!next_hop.resolved && !next_hop.failed && !even_if_unresolved) return;
    view<DatagramSegment>(ring_.at(index) + sizeof(ControlSegment)).mac = next_hop.mac;
    set_hw_owned(ring_, index, held.opcode);
    held = {};
    --held_;
    group_.doorbell_pending.push_back(*this);
  }
}

void SendQueue::clear() {
  unlink();
  doorbell_head_ = held_ = 0;
  std::ranges::fill(held_wqes_, HeldWqe{});
}

}  // namespace rdmapmd::mlx4
