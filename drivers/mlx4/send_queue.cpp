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

std::span<const uint8_t> bytes_in(const ibv_sge& part) {
  return {reinterpret_cast<const uint8_t*>(part.addr), part.length};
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

Be32 immediate_of(const ibv_send_wr& wr) {
  constexpr uint32_t kWithImmediate = bits({IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE_WITH_IMM});
  return std::bit_cast<Be32>((kWithImmediate >> wr.opcode & 1) != 0 ? wr.imm_data : 0);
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
      xrc_(init.type == IBV_QPT_XRC_SEND),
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
  if (ready) ring_.hand_over(ring_.head, opcode);
  ring_.advance();
}

// Sends and writes of one part on a connection, for as long as they last. The copy of the ring stays in
// registers, which the ring itself cannot, since any store to an entry might change it.
template <bool kXrc>
[[gnu::flatten]] size_t SendQueue::write_usual(std::span<const ibv_send_wr> requests) {
  static_assert((kSends | kWrites) == 0xf && IBV_WR_SEND == 2);
  SendRing ring = ring_;
  for (const ibv_send_wr& wr : requests) {
    const uint32_t opcode = wr.opcode;
    if (opcode > IBV_WR_SEND_WITH_IMM || wr.num_sge != 1) break;
    const unsigned flags = wr.send_flags | forced_flags_;
    const ibv_sge part = *wr.sg_list;
    const bool inlined = (flags & IBV_SEND_INLINE) != 0;
    if (part.length > (inlined ? max_inline_ : max_length_)) break;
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
    ring.hand_over(ring.head, kOpcodes[opcode]);
    ring.advance();
  }
  return ring.head - std::exchange(ring_.head, ring.head);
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
  for (requests = requests.first(std::min<size_t>(requests.size(), ring_.room()));;
       write(requests[posted.count++])) {
    if (const auto rest = requests.subspan(posted.count); !datagrams_)
      posted.count += xrc_ ? write_usual<true>(rest) : write_usual<false>(rest);
    if (posted.count == requests.size()) break;
    if (const int error = check(requests[posted.count]); error != 0) [[unlikely]] {
      posted.error = error;
      break;
    }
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
