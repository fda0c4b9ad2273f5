#include "rdmadev/driver.h"

namespace rdmapmd {
namespace {

template <class Object, class Handle>
Usage* users_of(Handle* handle) {
  return handle == nullptr ? nullptr : &static_cast<Object*>(handle)->users;
}

}  // namespace

Cq::Cq(Group& owner, const rdmapmd_cq_init& init)
    : group(owner),
      events(owner.events, {.element = {.cq = this}, .context = init.context}),
      counted_(&owner.device.cqs),
      of_group_(&owner.users) {}

Srq::Srq(Group& owner, const rdmapmd_srq_init& init)
    : group(owner),
      events(owner.events, {.element = {.srq = this}, .context = init.context}),
      counted_(&owner.device.srqs),
      of_group_(&owner.users),
      of_pd_(users_of<Pd>(init.pd)) {}

Qp::Qp(Group& owner, const rdmapmd_qp_init& init, uint32_t qp_number)
    : group(owner),
      number(qp_number),
      events(owner.events, {.element = {.qp = this}, .context = init.context}),
      attributes{.cap = init.cap},
      counted_(&owner.device.qps),
      of_group_(&owner.users),
      of_pd_(users_of<Pd>(init.pd)),
      of_send_cq_(users_of<Cq>(init.send_cq)),
      of_receive_cq_(users_of<Cq>(init.recv_cq)),
      of_srq_(users_of<Srq>(init.srq)) {}

}  // namespace rdmapmd
