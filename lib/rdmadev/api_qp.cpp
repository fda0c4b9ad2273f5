// The C API for queue pairs.
#include "rdmadev/boundary.h"
#include "rdmadev/keepalive.h"
#include "support/prefetch.h"

using namespace rdmapmd;

namespace {

// Checks the QP's type and the objects that it uses. Returns `init` without the fields that this type
// ignores.
Result<rdmapmd_qp_init> checked_init(const Group& group, rdmapmd_qp_init init) {
  if (init.type == IBV_QPT_XRC_SEND || init.type == IBV_QPT_XRC_RECV)
    RDMAPMD_TRY(require_xrc(group.device));
  else if (init.type != IBV_QPT_RC && init.type != IBV_QPT_UC && init.type != IBV_QPT_UD)
    return fail(EOPNOTSUPP, "QP type {} is not supported: use RC, UC, UD or XRC",
                static_cast<int>(init.type));
  if (init.type == IBV_QPT_XRC_RECV) {
    RDMAPMD_TRY(require_xrcd(group, init.xrcd));
    return rdmapmd_qp_init{.context = init.context, .type = init.type, .xrcd = init.xrcd};
  }
  const bool only_sends = init.type == IBV_QPT_XRC_SEND;
  init.xrcd = nullptr;
  if (only_sends) std::tie(init.recv_cq, init.srq) = std::pair(init.send_cq, nullptr);
  if (only_sends || init.srq != nullptr) init.cap.max_recv_wr = init.cap.max_recv_sge = 0;
  RDMAPMD_TRY(require("the QP's PD, send CQ or receive CQ", init.pd, init.send_cq, init.recv_cq));
  if (&static_cast<Pd*>(init.pd)->device != &group.device)
    return fail(EINVAL, "the QP's PD is of another device");
  const auto* srq = static_cast<Srq*>(init.srq);
  if (&static_cast<Cq*>(init.send_cq)->group != &group || &static_cast<Cq*>(init.recv_cq)->group != &group ||
      (srq != nullptr && &srq->group != &group))
    return fail(EINVAL, "a QP, its CQs and its SRQ must be in one poll group");
  if (srq != nullptr && srq->type == IBV_SRQT_XRC)
    return fail(EINVAL, "an XRC SRQ cannot be attached to a QP");
  return init;
}

Result<> check_sizes(const rdmapmd_device_info& info, const ibv_qp_cap& cap) {
  RDMAPMD_TRY(require_range("max_send_wr", cap.max_send_wr, 0, info.attr.max_qp_wr));
  RDMAPMD_TRY(require_range("max_recv_wr", cap.max_recv_wr, 0, info.attr.max_qp_wr));
  RDMAPMD_TRY(require_range("max_send_sge", cap.max_send_sge, 0, info.attr.max_sge));
  RDMAPMD_TRY(require_range("max_recv_sge", cap.max_recv_sge, 0, info.attr.max_sge));
  return require_range("max_inline_data", cap.max_inline_data, 0, info.max_inline_data);
}

// A keepalive has a slot of its own in the send queue, which the application is not told of.
Result<> add_keepalive_slot(rdmapmd_qp_init& init) {
  if (init.keepalive_ms == 0) return {};
  if (init.type != IBV_QPT_RC) return fail(EINVAL, "only an RC QP can have a keepalive");
  if (init.cap.max_send_wr != UINT32_MAX) ++init.cap.max_send_wr;
  return {};
}

ibv_qp_cap without_keepalive_slot(const Qp& qp, ibv_qp_cap cap) {
  if (qp.group.keepalives && qp.group.keepalives->has(qp)) --cap.max_send_wr;
  return cap;
}

[[gnu::cold, gnu::noinline]] uint16_t refuse_flags(unsigned flags) {
  report_refused_wr(EINVAL, [=] { return fmt::format("the flags {:#x} of the post are unknown", flags); });
  return 0;
}

[[gnu::noinline]] uint16_t accepted_before_error(Posted posted, Qp& qp, const ibv_send_wr* wrs,
                                                 uint16_t count, unsigned flags) {
  const uint16_t accepted = count_of(posted, qp, wrs, count);
  return (flags & RDMAPMD_ALL_OR_NONE) != 0 ? 0 : accepted;
}

auto find_mcast_group(Qp& qp, const ibv_gid& gid) {
  return std::ranges::find_if(qp.multicast_groups,
                              [&](const ibv_gid& each) { return std::ranges::equal(each.raw, gid.raw); });
}

}  // namespace

rdmapmd_qp* rdmapmd_create_qp(rdmapmd_group* handle, rdmapmd_qp_init* init) {
  return handle_of<Qp>([=, group = static_cast<Group*>(handle)]() -> Made<Qp> {
    RDMAPMD_TRY(require("the group", group));
    auto granted = copy_in(init);
    RDMAPMD_TRY(granted);
    RDMAPMD_TRY(add_keepalive_slot(*granted));
    granted = checked_init(*group, *granted);
    RDMAPMD_TRY(granted);
    RDMAPMD_TRY(check_sizes(group->device.info, granted->cap));
    RDMAPMD_TRY(require_room(group->device.qps, group->device.info.attr.max_qp, "QPs"));
    auto qp = group->create_qp(*granted);
    RDMAPMD_TRY(qp);
    if (granted->keepalive_ms != 0) {
      if (!group->keepalives) group->keepalives = std::make_shared<Keepalives>();
      group->keepalives->add(**qp, std::chrono::milliseconds(granted->keepalive_ms));
    }
    init->cap = without_keepalive_slot(**qp, granted->cap);
    return qp;
  });
}

rdmapmd_qp* rdmapmd_open_qp(rdmapmd_group* handle, rdmapmd_xrcd* xrcd, uint32_t number, void* context) {
  return handle_of<Qp>([=, group = static_cast<Group*>(handle)]() -> Made<Qp> {
    RDMAPMD_TRY(require("the group", group));
    RDMAPMD_TRY(require_xrcd(*group, xrcd));
    RDMAPMD_TRY(require_room(group->device.qps, group->device.info.attr.max_qp, "QPs"));
    return group->open_qp({.context = context, .type = IBV_QPT_XRC_RECV, .xrcd = xrcd}, number);
  });
}

int rdmapmd_destroy_qp(rdmapmd_qp* handle) {
  return status_of([qp = static_cast<Qp*>(handle)]() -> Result<> {
    RDMAPMD_TRY(require("the QP", qp));
    if (!qp->multicast_groups.empty()) return fail(EBUSY, "the QP is in a multicast group: detach it first");
    delete qp;
    return {};
  });
}

uint32_t rdmapmd_qp_num(const rdmapmd_qp* qp) { return static_cast<const Qp*>(qp)->number; }

void* rdmapmd_qp_context(const rdmapmd_qp* qp) { return static_cast<const Qp*>(qp)->events.context(); }

const char* rdmapmd_qp_error(const rdmapmd_qp* qp) {
  const auto& error = static_cast<const Qp*>(qp)->error_text;
  return error ? error->c_str() : "";
}

rdmapmd_qp* rdmapmd_wc_qp(const rdmapmd_cq* cq, const ibv_wc* wc) {
  return static_cast<const Cq*>(cq)->group.find_qp(wc->qp_num);
}

int rdmapmd_modify_qp(rdmapmd_qp* handle, const ibv_qp_attr* attr, int mask) {
  return status_of([=, qp = static_cast<Qp*>(handle)]() -> Result<> {
    RDMAPMD_TRY(require("the QP or attr", qp, attr));
    return qp->change(*attr, mask);
  });
}

int rdmapmd_query_qp(rdmapmd_qp* handle, ibv_qp_attr* attr) {
  return status_of([=, qp = static_cast<Qp*>(handle)]() -> Result<> {
    RDMAPMD_TRY(require("the QP or attr", qp, attr));
    RDMAPMD_TRY(qp->refresh(qp->attributes));
    *attr = qp->attributes;
    attr->cur_qp_state = attr->qp_state;
    attr->cap = without_keepalive_slot(*qp, attr->cap);
    return {};
  });
}

int rdmapmd_attach_mcast(rdmapmd_qp* handle, const ibv_gid* gid) {
  return status_of([=, qp = static_cast<Qp*>(handle)]() -> Result<> {
    RDMAPMD_TRY(require("the QP or the GID", qp, gid));
    if (qp->type != IBV_QPT_UD) return fail(EINVAL, "only a UD QP can be in a multicast group");
    if (find_mcast_group(*qp, *gid) != qp->multicast_groups.end()) return {};
    qp->multicast_groups.reserve(qp->multicast_groups.size() + 1);
    return qp->attach(*gid).map([=] { qp->multicast_groups.push_back(*gid); });
  });
}

int rdmapmd_detach_mcast(rdmapmd_qp* handle, const ibv_gid* gid) {
  return status_of([=, qp = static_cast<Qp*>(handle)]() -> Result<> {
    RDMAPMD_TRY(require("the QP or the GID", qp, gid));
    const auto membership = find_mcast_group(*qp, *gid);
    if (membership == qp->multicast_groups.end())
      return fail(EINVAL, "the QP is not in that multicast group");
    qp->detach(*gid);
    qp->multicast_groups.erase(membership);
    return {};
  });
}

uint16_t rdmapmd_post_send(rdmapmd_qp* qp, const ibv_send_wr* wrs, uint16_t count, unsigned flags) {
  if ((flags & ~(RDMAPMD_MORE | RDMAPMD_ALL_OR_NONE)) != 0) [[unlikely]]
    return refuse_flags(flags);
  // The arguments are needed again only if a WR is refused. Keeping them on the stack costs less than keeping
  // them in callee-saved registers.
  const volatile struct {
    Qp* qp;
    const ibv_send_wr* wrs;
    uint16_t count;
    unsigned flags;
  } kept{static_cast<Qp*>(qp), wrs, count, flags};
  const Posted posted = static_cast<Qp*>(qp)->post_send({wrs, count}, flags);
  if (posted.error == 0) [[likely]]
    return static_cast<uint16_t>(posted.count);
  return accepted_before_error(posted, *kept.qp, kept.wrs, kept.count, kept.flags);
}

// Each pass reads what the previous one has prefetched, so that the cache misses of different QPs overlap.
void rdmapmd_prefetch_qps(rdmapmd_qp* const* qps, uint16_t count) {
  for (const rdmapmd_qp* qp : std::span(qps, count)) prefetch_for_reading(qp);
  for (const rdmapmd_qp* qp : std::span(qps, count)) static_cast<const Qp*>(qp)->prefetch();
  for (const rdmapmd_qp* qp : std::span(qps, count)) static_cast<const Qp*>(qp)->prefetch_next_wqe();
}

uint16_t rdmapmd_post_recv(rdmapmd_qp* qp, const ibv_recv_wr* wrs, uint16_t count) {
  auto& own = *static_cast<Qp*>(qp);
  return count_of(own.post_receive({wrs, count}), own, wrs, count);
}
