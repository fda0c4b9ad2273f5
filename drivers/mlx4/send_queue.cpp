#include "mlx4/send_queue.h"

#include "support/verbs_rules.h"

namespace rdmapmd::mlx4 {
namespace {

constexpr uint32_t bits(std::initializer_list<ibv_wr_opcode> opcodes) {
  uint32_t all = 0;
  for (const ibv_wr_opcode opcode : opcodes) all |= 1U << opcode;
  return all;
}

constexpr uint32_t kSends = bits({IBV_WR_SEND, IBV_WR_SEND_WITH_IMM});
constexpr uint32_t kWrites = bits({IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM});
constexpr uint32_t kAtomics = bits({IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD});
constexpr uint32_t kLocal = bits({IBV_WR_LOCAL_INV, IBV_WR_BIND_MW});
constexpr uint32_t kWithPayload = kSends | kWrites | bits({IBV_WR_SEND_WITH_INV});
static_assert(kSends == (IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM),
              "send_ops has a bit for each opcode");

// By ibv_wr_opcode.
constexpr std::array kOpcodes{
    SendOpcode::write, SendOpcode::write_immediate, SendOpcode::send,      SendOpcode::send_immediate,
    SendOpcode::read,  SendOpcode::compare_swap,    SendOpcode::fetch_add, SendOpcode::invalidate,
    SendOpcode::bind,  SendOpcode::send_invalidate};

uint32_t headers_size(ibv_qp_type type) {
  return sizeof(ControlSegment) + (type == IBV_QPT_UD ? sizeof(DatagramSegment) : sizeof(RemoteSegment));
}

std::span<const ibv_sge> parts_of(const ibv_send_wr& wr) {
  return {wr.sg_list, static_cast<uint32_t>(wr.num_sge)};
}

// The flag means nothing where no data goes out.
bool is_inline(const ibv_send_wr& wr) {
  return (wr.send_flags & IBV_SEND_INLINE) != 0 && (kWithPayload >> wr.opcode & 1) != 0;
}

template <class Segment>
uint8_t* append(uint8_t* place, const Segment& segment) {
  view<Segment>(place) = segment;
  return place + sizeof segment;
}

BindSegment bind_segment(const ibv_send_wr& wr) {
  using B = BindSegment;
  const auto& [window, key, info] = wr.bind_mw;
  const auto has = [&wr](unsigned flag, uint32_t bit) {
    return (wr.bind_mw.bind_info.mw_access_flags & flag) != 0 ? bit : 0;
  };
  return {has(IBV_ACCESS_REMOTE_ATOMIC, B::kAtomic) | has(IBV_ACCESS_REMOTE_WRITE, B::kWrite) |
              has(IBV_ACCESS_REMOTE_READ, B::kRead),
          (window->type == IBV_MW_TYPE_2 ? B::kType2 : 0) | has(IBV_ACCESS_ZERO_BASED, B::kZeroBased),
          key,
          info.mr != nullptr ? info.mr->lkey : 0,
          info.addr,
          info.length};
}

// The segments that come before the data, for all but sends. Returns their end.
uint8_t* write_operands(uint8_t* place, const ibv_send_wr& wr) {
  const auto& [address, operand, swap, key] = wr.wr.atomic;
  switch (wr.opcode) {
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      return append(append(place, RemoteSegment{address, key}), AtomicSegment{swap, operand});
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      return append(append(place, RemoteSegment{address, key}), AtomicSegment{operand, 0});
    case IBV_WR_LOCAL_INV: return append(place, InvalidateSegment{.key = wr.invalidate_rkey});
    case IBV_WR_BIND_MW: return append(place, bind_segment(wr));
    default: return append(place, RemoteSegment{wr.wr.rdma.remote_addr, wr.wr.rdma.rkey});
  }
}

// Backwards, so that the first word of each chunk is its last to change.
uint8_t* write_pointers(uint8_t* place, std::span<const ibv_sge> parts) {
  for (size_t i = parts.size(); i-- > 0;) write_pointer(place + i * sizeof(DataSegment), parts[i]);
  return place + parts.size() * sizeof(DataSegment);
}

}  // namespace

uint32_t SendQueue::inline_room(ibv_qp_type type, uint32_t size) {
  const uint32_t start = headers_size(type);
  return size <= start ? 0
                       : size - start - uint32_t{sizeof(Be32)} * ((size - 1) / kChunk - start / kChunk + 1);
}

Shape SendQueue::grant(const Group& group, rdmapmd_qp_init& init) {
  const rdmapmd_device_info& info = group.device.info;
  const uint32_t longest = group.adapter.hca.can.send_size;
  ibv_qp_cap& cap = init.cap;
  uint32_t size =
      std::bit_ceil(std::max(kChunk, headers_size(init.type) + 16 * std::max(cap.max_send_sge, 1U)));
  while (inline_room(init.type, std::min(size, longest)) < cap.max_inline_data) size *= 2;
  const Shape shape = SendRing::shape_for(cap.max_send_wr, size);
  size = std::min(size, longest);
  cap.max_send_wr =
      std::min(shape.entries - SendRing::headroom(shape.stride), static_cast<uint32_t>(info.attr.max_qp_wr));
  cap.max_send_sge =
      std::min((size - headers_size(init.type)) / 16, static_cast<uint32_t>(info.attr.max_sge));
  cap.max_inline_data = std::min(inline_room(init.type, size), info.max_inline_data);
  return shape;
}

SendQueue::SendQueue(Group& group, QueuePair& qp, const rdmapmd_qp_init& init)
    : group_(group),
      qp_(qp),
      ring_(qp.sends),
      pd_(init.pd),
      datagrams_(init.type == IBV_QPT_UD),
      forced_flags_(init.sq_sig_all != 0 ? IBV_SEND_SIGNALED : 0),
      known_(static_cast<uint32_t>(group.device.info.send_ops)),
      offered_(known_ & (datagrams_                ? kSends
                         : init.type == IBV_QPT_UC ? kSends | kWrites | kLocal
                                                   : UINT32_MAX)),
      unusual_(datagrams_ ? kSends : kAtomics | bits({IBV_WR_BIND_MW})),
      max_sge_(init.cap.max_send_sge),
      max_length_(datagrams_ ? 128U << group.adapter.port.path_mtu : 1U << group.adapter.hca.can.log_message),
      max_inline_(std::min(init.cap.max_inline_data, max_length_)),
      ids_(ring_.shape.entries),
      holds_(datagrams_ ? ring_.shape.entries : 0) {
  ring_.limit_to(init.cap.max_send_wr);
}

inline int SendQueue::check(const ibv_send_wr& wr) const {
  const uint32_t opcode = std::min<uint32_t>(wr.opcode, 31);
  if ((offered_ >> opcode & 1) == 0) [[unlikely]]
    return (known_ >> opcode & 1) != 0 ? EINVAL : EOPNOTSUPP;
  if (static_cast<uint32_t>(wr.num_sge) > max_sge_) [[unlikely]]
    return EINVAL;
  uint64_t length = 0;
  for (const ibv_sge& part : parts_of(wr)) length += part.length;
  if (length > (is_inline(wr) ? max_inline_ : max_length_)) [[unlikely]]
    return EINVAL;
  return (unusual_ >> opcode & 1) != 0 ? check_unusual(wr, length) : 0;
}

int SendQueue::check_unusual(const ibv_send_wr& wr, uint64_t length) const {
  if (wr.opcode == IBV_WR_BIND_MW) return is_valid_bind(wr) ? 0 : EINVAL;
  if (!datagrams_) return wr.num_sge == 1 && length == sizeof(uint64_t) ? 0 : EINVAL;
  const auto* handle = static_cast<const rdmapmd::Ah*>(wr.wr.ud.ah);
  return handle != nullptr && &handle->device == &group_.device &&
                 &static_cast<const Ah*>(handle)->domain == pd_
             ? 0
             : EINVAL;
}

inline void SendQueue::write(const ibv_send_wr& wr) {
  const uint32_t index = ring_.head;
  const uint32_t kind = 1U << wr.opcode;
  const unsigned flags = wr.send_flags | forced_flags_;
  const SendOpcode opcode = kOpcodes[wr.opcode];
  uint8_t* const start = ring_.at(index);
  ids_[ring_.slot(index)] = wr.wr_id;

  auto& control = view<ControlSegment>(start);
  control.flags = ((flags & IBV_SEND_SIGNALED) != 0 ? ControlSegment::kSignaled : 0) |
                  ((flags & IBV_SEND_SOLICITED) != 0 ? ControlSegment::kSolicited : 0);
  control.immediate = (kind & bits({IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE_WITH_IMM})) != 0
                          ? std::bit_cast<Be32>(wr.imm_data)
                          : Be32(0);
  uint8_t* end = start + sizeof control;
  bool ready = true;
  if (datagrams_) {
    ready = write_address(wr, view<DatagramSegment>(end), opcode);
    end += sizeof(DatagramSegment);
  } else if ((kind & kSends) == 0) {
    if (wr.opcode == IBV_WR_SEND_WITH_INV)
      control.immediate = wr.invalidate_rkey;
    else
      end = write_operands(end, wr);
  }
  if ((kind & kLocal) != 0) [[unlikely]]
    set_bits(control.flags, ControlSegment::kStrongOrder);
  else
    end = is_inline(wr) ? write_inline(end, parts_of(wr)) : write_pointers(end, parts_of(wr));
  control.size =
      ((flags & IBV_SEND_FENCE) != 0 ? ControlSegment::kFence : 0) | static_cast<uint32_t>(end - start) / 16;
  if (ready) ring_.hand_over(index, opcode);
  ring_.advance();
}

// False if the request has to wait.
bool SendQueue::write_address(const ibv_send_wr& wr, DatagramSegment& segment, SendOpcode opcode) {
  const auto& handle = *static_cast<const Ah*>(wr.wr.ud.ah);
  const Neighbour::State next_hop = handle.next_hop->state();
  segment = handle.segment;
  segment.qp = wr.wr.ud.remote_qpn & Cqe::kNumberBits;
  segment.qkey = wr.wr.ud.remote_qkey;
  segment.mac = next_hop.mac;
  if (next_hop.found || next_hop.given_up || qp_.state() == QpState::error) [[likely]]
    return true;
  holds_[ring_.slot(ring_.head)] = {handle.next_hop, opcode};
  ++held_;
  return false;
}

Posted SendQueue::post(std::span<const ibv_send_wr> requests, bool all_or_none) {
  Posted posted{0, requests.size() > ring_.room() ? ENOMEM : 0};
  if (all_or_none) [[unlikely]] {
    for (size_t i = 0; i < requests.size() && posted.error == 0; ++i) posted.error = check(requests[i]);
    if (posted.error != 0) return posted;
  }
  for (const ibv_send_wr& wr : requests.first(std::min<size_t>(requests.size(), ring_.room()))) {
    if (const int error = check(wr); error != 0) [[unlikely]] {
      posted.error = error;
      break;
    }
    write(wr);
    ++posted.count;
  }
  if (posted.count != 0) group_.unrung.push_back(*this);
  return posted;
}

void SendQueue::ring() {
  unlink();
  if (qp_.state() < QpState::rts) [[unlikely]]
    return;
  const bool copies =
      ring_.head - std::exchange(rung_, ring_.head) == 1 && group_.adapter.uses_blue_flame && held_ == 0;
  if (!copies || !qp_.ring_with_copy(group_.next_blue_flame_buffer)) qp_.ring();
}

void SendQueue::release_datagrams(bool even_without_address) {
  for (uint32_t index = ring_.tail; held_ != 0 && index != ring_.head; ++index) {
    Held& held = holds_[ring_.slot(index)];
    if (held.next_hop == nullptr) continue;
    const Neighbour::State next_hop = held.next_hop->state();
    if (!next_hop.found && !next_hop.given_up && !even_without_address) return;
    view<DatagramSegment>(ring_.at(index) + sizeof(ControlSegment)).mac = next_hop.mac;
    ring_.hand_over(index, held.opcode);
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
