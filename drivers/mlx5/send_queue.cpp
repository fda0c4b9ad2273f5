#include "mlx5/send_queue.h"

#include "mlx5/base/umr.h"
#include "mlx5/memory.h"
#include "support/verbs_rules.h"
#include "wire/headers.h"

namespace rdmapmd::mlx5 {
namespace {

// The control segment's bits for each combination of send flags, so that posting needs no branch for them.
constexpr unsigned kControlFlags = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED;
constexpr auto kControlBits = [] {
  std::array<uint32_t, kControlFlags + 1> all{};
  for (unsigned flags = 0; flags < all.size(); ++flags) {
    const auto bit = [flags](unsigned flag, uint32_t own) { return (flags & flag) != 0 ? own : 0; };
    all[flags] = bit(IBV_SEND_FENCE, ControlSegment::kFence) |
                 bit(IBV_SEND_SIGNALED, ControlSegment::kSignaled) |
                 bit(IBV_SEND_SOLICITED, ControlSegment::kSolicited);
  }
  return all;
}();

// Writes the header of an inline segment whose `size` bytes are in place. Returns the segment's end.
uint8_t* close_inline_segment(uint8_t* pos, size_t size) {
  view<Be32>(pos) = DataSegment::kInline | static_cast<uint32_t>(size);
  return pos + ((sizeof(Be32) + size + 15) & ~size_t{15});
}

uint8_t* write_inline(uint8_t* pos, std::span<const ibv_sge> sges) {
  uint8_t* const data = pos + sizeof(Be32);
  uint8_t* end = data;
  for (const ibv_sge& sge : sges) end = std::ranges::copy(sge_bytes(sge), end).out;
  return end == data ? pos : close_inline_segment(pos, static_cast<size_t>(end - data));
}

// It skips empty SGEs, since a byte count of 0 means 2 GiB.
uint8_t* write_data_segments(uint8_t* pos, std::span<const ibv_sge> sges) {
  for (const ibv_sge& sge : sges)
    if (sge.length != 0) pos = append(pos, DataSegment{sge.length, sge.lkey, sge.addr});
  return pos;
}

}  // namespace

uint32_t SendQueue::headers_size(ibv_qp_type type) {
  if (type == IBV_QPT_UD) return sizeof(ControlSegment) + sizeof(AddressSegment);
  return sizeof(ControlSegment) + sizeof(RaddrSegment) + (type == IBV_QPT_XRC_SEND ? sizeof(XrcSegment) : 0);
}

uint32_t SendQueue::wqe_size_for(ibv_qp_type type, const ibv_qp_cap& cap, bool has_windows) {
  constexpr uint32_t kAtomicData = sizeof(AtomicSegment) + sizeof(DataSegment);
  const uint32_t data =
      std::max({16 * cap.max_send_sge, cap.max_inline_data + uint32_t{sizeof(Be32)}, kAtomicData});
  const uint32_t bind = has_windows && type != IBV_QPT_UD ? sizeof(ControlSegment) + sizeof(BindSegments) : 0;
  return (std::max(headers_size(type) + data, bind) + BlockRing::kBlock - 1) & -BlockRing::kBlock;
}

SendQueue::SendQueue(mellanox::Group& group, HwQp& qp, const rdmapmd_qp_init& init)
    : mellanox::SendQueue(group, qp, init),
      blocks_(qp.blocks),
      block_mask_(blocks_.mask),
      xrc_(init.type == IBV_QPT_XRC_SEND),
      wqe_info_(size_t{block_mask_} + 1),
      held_wqes_(is_ud_ ? ring_.wq_size.entries : 0) {}

void SendQueue::write_wqe(const ibv_send_wr& wr) {
  const uint32_t kind = 1U << wr.opcode;
  uint32_t flags = kControlBits[(wr.send_flags | forced_flags_) & kControlFlags];
  if (std::exchange(follows_umr_, (kind & kLocal) != 0) && (flags & ControlSegment::kFence) == 0)
    flags |= ControlSegment::kSmallFence;
  wqe_info_[blocks_.head & block_mask_] = {static_cast<uint16_t>(ring_.head), wr.opcode == IBV_WR_BIND_MW};
  wr_ids_[ring_.slot(ring_.head)] = wr.wr_id;
  if (follows_umr_) {
    write_umr(wr, flags);
  } else {
    uint8_t* end = blocks_.at(blocks_.head) + sizeof(ControlSegment);
    if (is_ud_) end = write_address(end, wr);
    if (xrc_) end = append(end, XrcSegment{wr.qp_type.xrc.remote_srqn});
    if ((kind & (kSends | opcode_mask({IBV_WR_SEND_WITH_INV}))) == 0) end = write_remote_segments(end, wr);
    end = is_inline(wr) ? write_inline(end, sges_of(wr)) : write_data_segments(end, sges_of(wr));
    blocks_.finish_wqe(end, kHwOpcodes[wr.opcode], flags,
                       wr.opcode == IBV_WR_SEND_WITH_INV ? Be32(wr.invalidate_rkey) : immediate_of(wr));
  }
  ++ring_.head;
}

void SendQueue::write_umr(const ibv_send_wr& wr, uint32_t flags) {
  uint8_t* const pos = blocks_.at(blocks_.head) + sizeof(ControlSegment);
  const auto finish = [&](const uint8_t* end, uint32_t key) {
    blocks_.finish_wqe(end, SendOpcode::umr, flags, key);
  };
  if (wr.opcode == IBV_WR_LOCAL_INV)
    return finish(append(pos, umr_to_free(IBV_MW_TYPE_2, 0)), wr.invalidate_rkey);
  if (!Mw::check_bind(wr, pd_))
    return finish(append(pos, umr_to_free(IBV_MW_TYPE_2, 0)),
                  static_cast<Adapter&>(group_.adapter).unbindable_key.number);
  const auto& [window, key, info] = wr.bind_mw;
  finish(info.length == 0 ? append(pos, umr_to_free(window->type, key))
                          : append(pos, umr_to_bind(window->type, key, info, qp_.number())),
         window->rkey);
}

// Local copies of the rings stay in registers. Members would be loaded again after each store to a WQE.
template <bool kXrc>
[[gnu::flatten]] size_t SendQueue::write_fast_path_for(std::span<const ibv_send_wr> wrs) {
  SendRing ring = ring_;
  BlockRing blocks = blocks_;
  for (const ibv_send_wr& wr : wrs) {
    if (!is_fast_path(wr)) break;
    const uint32_t opcode = wr.opcode;
    const unsigned flags = wr.send_flags | forced_flags_;
    const ibv_sge sge = *wr.sg_list;
    const bool inlined = (flags & IBV_SEND_INLINE) != 0;
    if (sge.length - 1 >= max_length(inlined)) break;
    wqe_info_[blocks.head & blocks.mask].wr = static_cast<uint16_t>(ring.head);
    wr_ids_[ring.slot(ring.head++)] = wr.wr_id;
    uint8_t* const start = blocks.at(blocks.head);
    uint8_t* pos = start + sizeof(ControlSegment);
    if constexpr (kXrc) pos = append(pos, XrcSegment{wr.qp_type.xrc.remote_srqn});
    if (opcode < IBV_WR_SEND) pos = append(pos, RaddrSegment{wr.wr.rdma.remote_addr, wr.wr.rdma.rkey});
    const uint32_t bits = kControlBits[flags & kControlFlags];
    if (!inlined) {
      pos = append(pos, DataSegment{sge.length, sge.lkey, sge.addr});
      blocks.finish_block(static_cast<uint32_t>(pos - start), kHwOpcodes[opcode], bits, immediate_of(wr));
      continue;
    }
    if (sge.length <= 64)
      copy_short(pos + sizeof(Be32), sge_bytes(sge).data(), sge.length);
    else
      std::ranges::copy(sge_bytes(sge), pos + sizeof(Be32));
    blocks.finish_wqe(close_inline_segment(pos, sge.length), kHwOpcodes[opcode], bits, immediate_of(wr));
  }
  blocks_ = blocks;
  return ring.head - std::exchange(ring_.head, ring.head);
}

size_t SendQueue::write_fast_path(std::span<const ibv_send_wr> wrs) {
  if (follows_umr_) [[unlikely]]
    return 0;
  return xrc_ ? write_fast_path_for<true>(wrs) : write_fast_path_for<false>(wrs);
}

uint8_t* SendQueue::write_address(uint8_t* pos, const ibv_send_wr& wr) {
  const auto& ah = *static_cast<const mellanox::Ah*>(wr.wr.ud.ah);
  const Neighbour::State next_hop = ah.next_hop->state();
  auto& segment = view<AddressSegment>(pos) = view<AddressSegment>(ah.vector.data());
  segment.dest_qpn = (wr.wr.ud.remote_qpn & wire::kQpNumberMask) | AddressSegment::kExtended;
  segment.qkey = wr.wr.ud.remote_qkey;
  segment.mac = mac_or_discard(next_hop.mac);
  if (!next_hop.resolved && !next_hop.failed && qp_.state() != QpState::error) [[unlikely]] {
    held_wqes_[ring_.slot(ring_.head)] = {ah.next_hop, blocks_};
    if (held_++ == 0) first_held_ = ring_.head;
  }
  return pos + sizeof segment;
}

void SendQueue::write_doorbell() {
  const BlockRing& ready = held_ == 0 ? blocks_ : held_wqes_[ring_.slot(first_held_)].before;
  if (std::exchange(doorbell_head_, ready.head) != ready.head) static_cast<HwQp&>(qp_).ring_doorbell(ready);
}

void SendQueue::release_datagrams(bool even_if_unresolved) {
  for (; held_ != 0; ++first_held_) {
    HeldWqe& held = held_wqes_[ring_.slot(first_held_)];
    if (held.next_hop == nullptr) continue;
    const Neighbour::State next_hop = held.next_hop->state();
    if (!next_hop.resolved && !next_hop.failed && !even_if_unresolved) return;
    view<AddressSegment>(blocks_.at(held.before.head) + sizeof(ControlSegment)).mac =
        mac_or_discard(next_hop.mac);
    held = {};
    --held_;
    group_.doorbell_pending.push_back(*this);
  }
}

void SendQueue::clear() {
  unlink();
  doorbell_head_ = held_ = 0;
  follows_umr_ = false;
  std::ranges::fill(held_wqes_, HeldWqe{});
}

}  // namespace rdmapmd::mlx5
