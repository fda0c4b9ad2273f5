// The C API for poll groups and CQs.
#include "rdmadev/boundary.h"
#include "rdmadev/keepalive.h"

using namespace rdmapmd;

rdmapmd_group* rdmapmd_create_group(rdmapmd_device* handle) {
  return handle_of<Group>([device = static_cast<Device*>(handle)]() -> Made<Group> {
    RDMAPMD_TRY(require("the device", device));
    const std::scoped_lock lock(device->mutex);
    RDMAPMD_TRY(require_room(device->groups, static_cast<int>(device->info.max_groups), "poll groups"));
    device->mailboxes.reserve(device->mailboxes.size() + 1);
    auto group = device->create_group();
    if (group) device->mailboxes.push_back((*group)->mailbox);
    return group;
  });
}

int rdmapmd_destroy_group(rdmapmd_group* handle) {
  return status_of([group = static_cast<Group*>(handle)]() -> Result<> {
    RDMAPMD_TRY(require("the group", group));
    const std::scoped_lock lock(group->device.mutex);
    RDMAPMD_TRY(require_unused(group->users, "group", "endpoints, QPs, SRQs and CQs"));
    if (group->is_lead && group->device.groups.count() > 1)
      return fail(EBUSY, "the first group does the device's work: destroy the other groups first");
    if (group->service && group->service->running())
      return fail(EBUSY, "the group's service is running: stop it first");
    std::erase(group->device.mailboxes, group->mailbox);
    group->mailbox->close();
    delete group;
    return {};
  });
}

void rdmapmd_progress(rdmapmd_group* group) { static_cast<Group*>(group)->progress(); }

void rdmapmd_flush(rdmapmd_group* group) { static_cast<Group*>(group)->flush(); }

uint16_t rdmapmd_input(rdmapmd_group* group, rte_mbuf** mbufs, uint16_t count) {
  return static_cast<uint16_t>(static_cast<Group*>(group)->input({mbufs, count}));
}

uint16_t rdmapmd_output(rdmapmd_group* group, rte_mbuf** mbufs, uint16_t count) {
  return static_cast<uint16_t>(static_cast<Group*>(group)->output({mbufs, count}));
}

int rdmapmd_set_resolver(rdmapmd_group* handle, rdmapmd_resolver* resolver, void* context) {
  return status_of([=, group = static_cast<Group*>(handle)]() -> Result<> {
    RDMAPMD_TRY(require("the group", group));
    return group->set_resolver({resolver, context});
  });
}

int rdmapmd_register_service(rdmapmd_group* handle, const char* name, void (*work)(void*), void* context,
                             uint32_t* id) {
  return status_of([=, group = static_cast<Group*>(handle)]() -> Result<> {
    RDMAPMD_TRY(require("the group, name or id", group, name, id));
    if (group->service) return fail(EEXIST, "the group is a service already");
    *id = group->service.emplace(*group, group->device.info.socket_id, name, work, context).id();
    return {};
  });
}

void rdmapmd_prepare_wait(rdmapmd_group* group, rdmapmd_wait* wait) {
  const auto& keepalives = static_cast<Group*>(group)->keepalives;
  if (keepalives) keepalives->send_due();
  *wait = static_cast<Group*>(group)->prepare_wait();
  if (keepalives) keepalives->shorten(*wait);
  if (static_cast<Group*>(group)->mailbox->waiting() != 0) wait->timeout_ns = 0;
}

int rdmapmd_set_tap(rdmapmd_group* handle, void (*tap)(void*, const void*, size_t), void* context) {
  return status_of([=, group = static_cast<Group*>(handle)]() -> Result<> {
    RDMAPMD_TRY(require("the group", group));
    return group->set_tap({tap, context});
  });
}

uint16_t rdmapmd_poll_events(rdmapmd_group* handle, rdmapmd_event* events, uint16_t count) {
  auto& group = *static_cast<Group*>(handle);
  group.collect_events();
  return static_cast<uint16_t>(group.events.poll({events, count}));
}

rdmapmd_cq* rdmapmd_create_cq(rdmapmd_group* handle, rdmapmd_cq_init* init) {
  return handle_of<Cq>([=, group = static_cast<Group*>(handle)]() -> Made<Cq> {
    RDMAPMD_TRY(require("the group", group));
    auto granted = copy_in(init);
    RDMAPMD_TRY(granted);
    const ibv_device_attr& limits = group->device.info.attr;
    RDMAPMD_TRY(require_range("entries", granted->entries, 1, limits.max_cqe));
    RDMAPMD_TRY(require_room(group->device.cqs, limits.max_cq, "CQs"));
    if (granted->channel != nullptr && &static_cast<CompChannel*>(granted->channel)->device != &group->device)
      return fail(EINVAL, "the completion channel is of another device");
    auto cq = group->create_cq(*granted);
    if (cq) init->entries = granted->entries;
    return cq;
  });
}

int rdmapmd_destroy_cq(rdmapmd_cq* handle) {
  return status_of([cq = static_cast<Cq*>(handle)]() -> Result<> {
    RDMAPMD_TRY(require("the CQ", cq));
    RDMAPMD_TRY(require_unused(cq->users, "CQ", "QPs and SRQs"));
    delete cq;
    return {};
  });
}

int rdmapmd_resize_cq(rdmapmd_cq* handle, uint32_t* entries) {
  return status_of([=, cq = static_cast<Cq*>(handle)]() -> Result<> {
    RDMAPMD_TRY(require("the CQ or entries", cq, entries));
    RDMAPMD_TRY(require_range("entries", *entries, 1, cq->group.device.info.attr.max_cqe));
    return cq->resize(*entries);
  });
}

void rdmapmd_req_notify_cq(rdmapmd_cq* cq, int solicited_only) {
  static_cast<Cq*>(cq)->arm(solicited_only != 0);
}

uint16_t rdmapmd_poll_notifications(rdmapmd_group* handle, void** contexts, uint16_t count) {
  static_cast<Group*>(handle)->collect_notifications();
  List<Cq>& notified = static_cast<Group*>(handle)->notified;
  uint16_t found = 0;
  for (; found < count && !notified.empty(); notified.front().unlink())
    contexts[found++] = notified.front().context;
  return found;
}

uint16_t rdmapmd_poll_cq(rdmapmd_cq* cq, ibv_wc* completions, uint16_t count) {
  auto& own = *static_cast<Cq*>(cq);
  Keepalives* keepalives = own.group.keepalives.get();
  return static_cast<uint16_t>(keepalives == nullptr ? own.poll({completions, count})
                                                     : keepalives->poll(own, {completions, count}));
}
