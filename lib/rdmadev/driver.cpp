#include "rdmadev/driver.h"

#include <fcntl.h>

#include "rdmadev/endpoint.h"
#include "rdmadev/keepalive.h"
#include "rdmadev/qp_rules.h"

namespace rdmapmd {
namespace {

template <class Object, class Handle>
UseCount* users_of(Handle* handle) {
  return handle == nullptr ? nullptr : &static_cast<Object*>(handle)->users;
}

}  // namespace

Result<> XrcdKey::check_open_flags(bool exists) const {
  if (!inode) return {};
  if (!exists && (flags & O_CREAT) == 0) return fail(ENOENT, "the file has no XRC domain: give O_CREAT");
  if (exists && (flags & O_EXCL) != 0)
    return fail(EEXIST, "the file has an XRC domain already, and O_EXCL is given");
  return {};
}

std::vector<rdmapmd_xstat> Device::all_xstats() {
  constexpr std::array kNames{"cm_drop_malformed",     "cm_drop_no_memory", "cm_drop_no_route",
                              "cm_drop_not_listening", "cm_drop_backlog",   "cm_drop_unmatched",
                              "cm_drop_wrong_state",   "cm_drop_hand_over"};
  static_assert(kNames.size() == static_cast<size_t>(CmDrop::count));
  std::vector<rdmapmd_xstat> all = xstats();
  for (size_t i = 0; i < kNames.size(); ++i) all.push_back({kNames[i], cm_drops_[i]});
  return all;
}

std::vector<rdmapmd_xstat> Device::xstats_since_reset() {
  std::vector<rdmapmd_xstat> all = all_xstats();
  for (size_t i = 0; i < xstats_at_reset.size(); ++i) all[i].value -= xstats_at_reset[i].value;
  return all;
}

Mr::Mr(const Registration& registration) : ibv_mr{}, count_ref_(&registration.pd->device.regions) {
  set_registration(registration);
}

void Mr::set_registration(const Registration& registration) {
  registration_ = registration;
  addr = registration.address;
  length = registration.length;
  pd_ref_.emplace(&registration.pd->users);
}

Cq::Cq(Group& owner, const rdmapmd_cq_init& init)
    : group(owner),
      context(init.context),
      channel(static_cast<CompChannel*>(init.channel)),
      events(owner.events, {.element = {.cq = this}, .context = init.context}),
      count_ref_(&owner.device.cqs),
      group_ref_(&owner.users),
      channel_ref_(channel != nullptr ? &channel->users : nullptr) {}

Srq::Srq(Group& owner, const rdmapmd_srq_init& init)
    : group(owner),
      type(init.type),
      serial(owner.device.next_srq_serial++),
      events(owner.events, {.element = {.srq = this}, .context = init.context}),
      count_ref_(&owner.device.srqs),
      group_ref_(&owner.users),
      pd_ref_(users_of<Pd>(init.pd)),
      xrcd_ref_(users_of<Xrcd>(init.xrcd)),
      cq_ref_(users_of<Cq>(init.cq)) {}

Qp::Qp(Group& owner, const rdmapmd_qp_init& init, uint32_t qp_number)
    : group(owner),
      number(qp_number),
      type(init.type),
      has_srq(init.srq != nullptr),
      events(owner.events, {.element = {.qp = this}, .context = init.context}),
      attributes{.cap = init.cap},
      count_ref_(&owner.device.qps),
      group_ref_(&owner.users),
      pd_ref_(users_of<Pd>(init.pd)),
      send_cq_ref_(users_of<Cq>(init.send_cq)),
      recv_cq_ref_(users_of<Cq>(init.recv_cq)),
      srq_ref_(users_of<Srq>(init.srq)),
      xrcd_ref_(users_of<Xrcd>(init.xrcd)) {}

Qp::~Qp() {
  if (cm != nullptr) cm->set_qp(nullptr);
  if (group.keepalives) group.keepalives->remove(*this);
}

Result<> Qp::change(const ibv_qp_attr& given, int mask) {
  mask &= ~ignored_attributes(type);
  RDMAPMD_TRY(refresh(attributes));
  auto next = next_attributes(type, attributes, given, mask, group.device.info.attr);
  RDMAPMD_TRY(next);
  RDMAPMD_TRY(modify(*next, mask));
  if (next->qp_state == IBV_QPS_RESET && group.keepalives) group.keepalives->on_reset(*this);
  if (next->qp_state == IBV_QPS_RESET ||
      (next->qp_state == IBV_QPS_RTS && attributes.qp_state == IBV_QPS_SQE))
    error_text.reset();
  attributes = *next;
  return {};
}

}  // namespace rdmapmd
