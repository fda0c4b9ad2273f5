#include "common/mellanox/send_queue.h"

#include "support/verbs_rules.h"

namespace rdmapmd::mellanox {

SendQueue::SendQueue(Group& group, HwQp& qp, const rdmapmd_qp_init& init)
    : group_(group),
      qp_(qp),
      ring_(qp.sq),
      is_ud_(init.type == IBV_QPT_UD),
      forced_flags_(init.sq_sig_all != 0 ? IBV_SEND_SIGNALED : 0),
      wr_ids_(ring_.wq_size.entries),
      pd_(init.pd),
      device_opcodes_(static_cast<uint32_t>(group.device.info.send_ops)),
      qp_opcodes_(device_opcodes_ & (is_ud_                    ? kSends
                                     : init.type == IBV_QPT_UC ? kSends | kWrites | kLocal
                                                               : UINT32_MAX)),
      extra_check_opcodes_(is_ud_ ? kSends : kAtomics | opcode_mask({IBV_WR_BIND_MW})),
      max_sge_(init.cap.max_send_sge),
      max_length_(is_ud_ ? 128U << group.adapter.port->path_mtu() : 1U << group.adapter.limits.log_max_msg),
      max_inline_(std::min(init.cap.max_inline_data, max_length_)) {
  ring_.capacity = std::min(ring_.capacity, init.cap.max_send_wr);
}

inline int SendQueue::check(const ibv_send_wr& wr) const {
  const uint32_t opcode = std::min<uint32_t>(wr.opcode, 31);
  if ((qp_opcodes_ >> opcode & 1) == 0) [[unlikely]]
    return (device_opcodes_ >> opcode & 1) != 0 ? EINVAL : EOPNOTSUPP;
  if (static_cast<uint32_t>(wr.num_sge) > max_sge_) [[unlikely]]
    return EINVAL;
  uint64_t length = 0;
  for (const ibv_sge& sge : sges_of(wr)) length += sge.length;
  if (length > (is_inline(wr) ? max_inline_ : max_length_)) [[unlikely]]
    return EINVAL;
  return (extra_check_opcodes_ >> opcode & 1) != 0 ? check_extra(wr, length) : 0;
}

int SendQueue::check_extra(const ibv_send_wr& wr, uint64_t length) const {
  if (wr.opcode == IBV_WR_BIND_MW) return is_valid_bind(wr) ? 0 : EINVAL;
  if (!is_ud_) return wr.num_sge == 1 && length == sizeof(uint64_t) ? 0 : EINVAL;
  const auto* ah = static_cast<const rdmapmd::Ah*>(wr.wr.ud.ah);
  return ah != nullptr && &ah->device == &group_.device && &static_cast<const Ah*>(ah)->parent_pd == pd_
             ? 0
             : EINVAL;
}

Posted SendQueue::post(std::span<const ibv_send_wr> wrs, bool all_or_none) {
  Posted posted{0, wrs.size() > ring_.free_wqes() ? ENOMEM : 0};
  if (all_or_none) [[unlikely]] {
    if (posted.error != 0) return posted;
    for (size_t i = 0; i < wrs.size(); ++i)
      if (const int error = check(wrs[i]); error != 0) return {i, error};
  }
  for (wrs = wrs.first(std::min<size_t>(wrs.size(), ring_.free_wqes()));; write_wqe(wrs[posted.count++])) {
    if (!is_ud_) posted.count += write_fast_path(wrs.subspan(posted.count));
    if (posted.count == wrs.size()) break;
    if (const int error = check(wrs[posted.count]); error != 0) [[unlikely]] {
      posted.error = error;
      break;
    }
  }
  if (posted.count != 0) group_.doorbell_pending.push_back(*this);
  return posted;
}

}  // namespace rdmapmd::mellanox
