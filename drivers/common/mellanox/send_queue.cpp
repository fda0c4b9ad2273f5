#include "common/mellanox/send_queue.h"

#include "support/verbs_rules.h"

namespace rdmapmd::mellanox {
namespace {

uint32_t headers_size(ibv_qp_type type) {
  return kFirstSegment + (type == IBV_QPT_UD ? sizeof(DatagramSegment) : sizeof(RemoteSegment));
}

}  // namespace

uint32_t SendQueue::inline_room(const Capabilities& card, ibv_qp_type type, uint32_t size) {
  const uint32_t start = headers_size(type);
  return size <= start
             ? 0
             : size - start -
                   uint32_t{sizeof(Be32)} * ((size - 1) / card.inline_reach - start / card.inline_reach + 1);
}

Shape SendQueue::grant(const Group& group, rdmapmd_qp_init& init) {
  const rdmapmd_device_info& info = group.device.info;
  const Capabilities& card = group.adapter.hca.can;
  const uint32_t longest = card.send_size;
  ibv_qp_cap& cap = init.cap;
  uint32_t size =
      std::bit_ceil(std::max(kLeastRequest, headers_size(init.type) + 16 * std::max(cap.max_send_sge, 1U)));
  while (inline_room(card, init.type, std::min(size, longest)) < cap.max_inline_data) size *= 2;
  const Shape shape = send_shape(card, cap.max_send_wr, size);
  size = std::min(size, longest);
  cap.max_send_wr =
      std::min(shape.entries - headroom(card, shape.stride), static_cast<uint32_t>(info.attr.max_qp_wr));
  cap.max_send_sge =
      std::min((size - headers_size(init.type)) / 16, static_cast<uint32_t>(info.attr.max_sge));
  cap.max_inline_data = std::min(inline_room(card, init.type, size), info.max_inline_data);
  return shape;
}

SendQueue::SendQueue(Group& group, QueuePair& qp, const rdmapmd_qp_init& init)
    : group_(group),
      qp_(qp),
      ring_(qp.sends),
      datagrams_(init.type == IBV_QPT_UD),
      forced_flags_(init.sq_sig_all != 0 ? IBV_SEND_SIGNALED : 0),
      ids_(ring_.shape.entries),
      pd_(init.pd),
      known_(static_cast<uint32_t>(group.device.info.send_ops)),
      offered_(known_ & (datagrams_                ? kSends
                         : init.type == IBV_QPT_UC ? kSends | kWrites | kLocal
                                                   : UINT32_MAX)),
      unusual_(datagrams_ ? kSends : kAtomics | bits({IBV_WR_BIND_MW})),
      max_sge_(init.cap.max_send_sge),
      max_length_(datagrams_ ? 128U << group.adapter.port->path_mtu()
                             : 1U << group.adapter.hca.can.log_message),
      max_inline_(std::min(init.cap.max_inline_data, max_length_)) {
  ring_.capacity = std::min(ring_.capacity, init.cap.max_send_wr);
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

Posted SendQueue::post(std::span<const ibv_send_wr> requests, bool all_or_none) {
  Posted posted{0, requests.size() > ring_.room() ? ENOMEM : 0};
  if (all_or_none) [[unlikely]] {
    for (size_t i = 0; i < requests.size() && posted.error == 0; ++i) posted.error = check(requests[i]);
    if (posted.error != 0) return posted;
  }
  for (requests = requests.first(std::min<size_t>(requests.size(), ring_.room()));;
       write(requests[posted.count++])) {
    if (!datagrams_) posted.count += write_usual(requests.subspan(posted.count));
    if (posted.count == requests.size()) break;
    if (const int error = check(requests[posted.count]); error != 0) [[unlikely]] {
      posted.error = error;
      break;
    }
  }
  if (posted.count != 0) group_.unrung.push_back(*this);
  return posted;
}

}  // namespace rdmapmd::mellanox
