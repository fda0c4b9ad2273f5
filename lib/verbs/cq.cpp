// CQs and extended CQs (ibv_cq_ex).
#include "verbs/control.h"

using namespace rdmapmd::verbs;

namespace {

[[gnu::always_inline]] inline int poll_part(Group& group, rdmapmd_cq* native, int count,
                                            ibv_wc* completions) {
  using enum Group::Call::Kind;
  Group::Call call(group, data);
  const int found = api.poll_cq(native, completions, static_cast<uint16_t>(count));
  if (found < count) call.kind = found == 0 ? empty_poll : short_poll;
  return found;
}

// The slow path of poll_cq(), for a CQ that is not placed or has several parts, a count that is out of range,
// or an abandoned adapter.
[[gnu::noinline]] int poll_all_parts(Cq& cq, int count, ibv_wc* completions) {
  Adapter& adapter = adapter_of(cq.context);
  if (adapter.abandoned()) return -with_errno(EIO);
  count = std::clamp(count, 0, UINT16_MAX);
  int found = 0;
  GroupSet polled = 0, connected = 0;
  if (cq.placed) {
    const auto after = [&cq](CqPart* part) { return part->next != nullptr ? part->next.load() : &cq.first; };
    CqPart* const start = cq.polled_first;
    cq.polled_first.store(after(start), std::memory_order_release);
    CqPart* part = start;
    do {
      found += poll_part(*part->group, part->native, count - found, completions + found);
      polled |= part->group->bit;
      connected |= part->group->peers;
    } while (found < count && (part = after(part)) != start);
  }
  if (found == 0) Group::progress_groups(adapter, connected, polled);
  return found;
}

int poll_cq(ibv_cq* handle, int count, ibv_wc* completions) {
  Cq& cq = Cq::of(handle);
  Group* group = cq.only_group.load(std::memory_order_acquire);
  if (group == nullptr || static_cast<unsigned>(count) > UINT16_MAX || group->adapter.abandoned())
      [[unlikely]]
    return poll_all_parts(cq, count, completions);
  const int found = poll_part(*group, cq.first.native, count, completions);
  if (found == 0) group->progress_other_groups();
  return found;
}

// The caller holds the CQ's `arming_mutex`.
void arm_part(Cq& cq, CqPart& part, bool solicited_only, Group::Call::Kind kind) {
  static_cast<CompChannel*>(cq.channel)->on_arm(cq, part.group->bit);
  const Group::Call call(*part.group, kind);
  if (!std::exchange(part.armed, true)) part.group->count_armed_cqs(1);
  api.req_notify_cq(part.native, solicited_only ? 1 : 0);
}

int req_notify_cq(ibv_cq* handle, int solicited_only) {
  if (adapter_of(handle).abandoned()) return with_errno(EIO);
  Cq& cq = Cq::of(handle);
  if (cq.channel == nullptr) return 0;
  const std::scoped_lock lock(cq.arming_mutex);
  const bool was_armed = cq.armed.exchange(true);
  cq.solicited_only = solicited_only != 0 && (cq.solicited_only || !was_armed);
  for (CqPart* part = cq.placed ? &cq.first : nullptr; part != nullptr; part = part->next)
    arm_part(cq, *part, solicited_only != 0, Group::Call::Kind::data);
  return 0;
}

// Returns null, with errno set, after a failure.
rdmapmd_cq* create_native_cq(Cq& cq, Group& group, uint32_t& entries) {
  rdmapmd_cq_init init{.size = sizeof init, .context = &cq, .entries = entries};
  if (cq.channel != nullptr) init.channel = static_cast<CompChannel*>(cq.channel)->native;
  const Group::Call call(group);
  rdmapmd_cq* native = api.create_cq(group.native, &init);
  if (native == nullptr) errno = api.error_code();
  entries = init.entries;
  return native;
}

// Counts a part that has just been placed or added, and arms it if the CQ is armed.
void start_part(Cq& cq, CqPart& part) {
  part.group->adapter.placement.add_queue(*part.group);
  if (cq.armed) arm_part(cq, part, cq.solicited_only, Group::Call::Kind::control);
}

// Returns 0 or an errno.
int resize_part(const CqPart& part, uint32_t& entries) {
  return in_group(*part.group, [&] { return -api.resize_cq(part.native, &entries); });
}

int next_poll(ibv_cq_ex* handle) {
  auto& cq = *static_cast<Cq*>(handle);
  const int found = poll_cq(cq.as_ibv_cq(), 1, &cq.current);
  if (found != 1) return found == 0 ? ENOENT : -found;
  cq.status = cq.current.status;
  cq.wr_id = cq.current.wr_id;
  if (cq.wants_timestamps) cq.polled_at = read_device_clock();
  return 0;
}

int start_poll(ibv_cq_ex* cq, ibv_poll_cq_attr* attr) {
  if (attr->comp_mask != 0) return EINVAL;
  std::unique_lock lock(static_cast<Cq*>(cq)->poll_lock);
  const int error = next_poll(cq);
  if (error == 0) lock.release();
  return error;
}

template <class Value, auto kField>
Value read_field(ibv_cq_ex* cq) {
  return static_cast<Cq*>(cq)->current.*kField;
}

void install_extended_poll_ops(ibv_cq_ex& cq) {
  cq.start_poll = start_poll;
  cq.next_poll = next_poll;
  cq.end_poll = [](ibv_cq_ex* self) { static_cast<Cq*>(self)->poll_lock.unlock(); };
  cq.read_opcode = read_field<ibv_wc_opcode, &ibv_wc::opcode>;
  cq.read_vendor_err = read_field<uint32_t, &ibv_wc::vendor_err>;
  cq.read_byte_len = read_field<uint32_t, &ibv_wc::byte_len>;
  cq.read_imm_data = [](ibv_cq_ex* self) { return static_cast<Cq*>(self)->current.imm_data; };
  cq.read_qp_num = read_field<uint32_t, &ibv_wc::qp_num>;
  cq.read_src_qp = read_field<uint32_t, &ibv_wc::src_qp>;
  cq.read_wc_flags = read_field<unsigned, &ibv_wc::wc_flags>;
  cq.read_slid = read_field<uint32_t, &ibv_wc::slid>;
  cq.read_sl = read_field<uint8_t, &ibv_wc::sl>;
  cq.read_dlid_path_bits = read_field<uint8_t, &ibv_wc::dlid_path_bits>;
  cq.read_completion_ts =
      cq.read_completion_wallclock_ns = [](ibv_cq_ex* self) { return static_cast<Cq*>(self)->polled_at; };
}

// The registry has made sure that no QP or SRQ uses the CQ.
int destroy_native_cq(Cq& cq) {
  for (CqPart* part = &cq.first; part != nullptr; part = part->next) {
    const Group::Call call(*part->group);
    api.destroy_cq(part->native);
    if (part->armed) part->group->count_armed_cqs(-1);
    if (cq.placed) part->group->adapter.placement.remove_queue(*part->group);
  }
  context_of(cq.context).events.discard_all_of(cq.async_events);
  if (cq.channel == nullptr) return 0;
  static_cast<CompChannel*>(cq.channel)->forget(cq);
  --std::atomic_ref(cq.channel->refcnt);
  return 0;
}

ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* attr) {
  constexpr uint64_t kTimestampFlags =
      IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
  return create<Cq>(context, [=](Cq*& created) {
    const uint32_t flags = (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ? attr->flags : 0;
    ibv_pd* domain = (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) != 0 ? attr->parent_domain : nullptr;
    if (attr->comp_mask > (IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD) ||
        attr->comp_vector != 0 || !all_belong_to(context, {attr->channel, domain}))
      return EINVAL;
    if ((attr->wc_flags & ~(IBV_WC_STANDARD_FLAGS | kTimestampFlags)) != 0 ||
        flags > IBV_CREATE_CQ_ATTR_SINGLE_THREADED)
      return EOPNOTSUPP;

    auto cq = make_queue<Cq>(domain);
    uint32_t entries = attr->cqe;
    cq->channel = attr->channel;
    cq->first.group = &adapter_of(context).lead();
    cq->first.native = create_native_cq(*cq, *cq->first.group, entries);
    if (cq->first.native == nullptr) return errno;
    static_cast<ibv_cq_ex&>(*cq) = {.context = context,
                                    .channel = attr->channel,
                                    .cq_context = attr->cq_context,
                                    .cqe = static_cast<int>(entries)};
    cq->wants_timestamps = (attr->wc_flags & kTimestampFlags) != 0;
    install_extended_poll_ops(*cq);
    if (attr->channel != nullptr) ++std::atomic_ref(attr->channel->refcnt);
    created = cq.release();
    register_object(created, {.context = context,
                              .destroy_native = [created] { return destroy_native_cq(*created); },
                              .free = free_when_acknowledged(created),
                              .dependencies = {attr->channel, domain}});
    return 0;
  });
}

}  // namespace

Group& Cq::place(Group& wanted) {
  const std::scoped_lock lock(arming_mutex);
  auto entries = static_cast<uint32_t>(cqe);
  if (rdmapmd_cq* moved = &wanted != first.group ? create_native_cq(*this, wanted, entries) : nullptr) {
    in_group(*first.group, [this] { api.destroy_cq(first.native); });
    first.group = &wanted;
    first.native = moved;
  }
  start_part(*this, first);
  placed = true;
  only_group = first.group;
  return *first.group;
}

// Each part is as large as the CQ, since any one of them may get all the completions.
rdmapmd_cq* Cq::native_in(Group& group) {
  if (!placed) place(group);
  CqPart* last = nullptr;
  for (CqPart* part = &first; part != nullptr; part = (last = part)->next)
    if (part->group == &group) return part->native;
  const std::scoped_lock lock(arming_mutex);
  auto entries = static_cast<uint32_t>(cqe);
  CqPart& added = other_parts.emplace_front();
  added.group = &group;
  added.native = create_native_cq(*this, group, entries);
  if (added.native == nullptr) {
    other_parts.pop_front();
    return nullptr;
  }
  last->next = &added;
  only_group = nullptr;
  start_part(*this, added);
  return added.native;
}

// The other parts stay armed, and their notifications are ignored unless the CQ has been armed again.
void Cq::notify(Group& group) {
  CqPart* part = &first;
  while (part->group != &group) part = part->next;
  if (std::exchange(part->armed, false)) group.count_armed_cqs(-1);
  if (armed.exchange(false)) static_cast<CompChannel*>(channel)->push(*this);
}

void rdmapmd::verbs::install_cq_ops(verbs_context& context) {
  context.context.ops.poll_cq = poll_cq;
  context.context.ops.req_notify_cq = req_notify_cq;
  context.create_cq_ex = create_cq_ex;
}

RDMAPMD_EXPORT ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context,
                                     ibv_comp_channel* channel, int comp_vector) {
  ibv_cq_init_attr_ex attr{.cqe = static_cast<uint32_t>(cqe),
                           .cq_context = cq_context,
                           .channel = channel,
                           .comp_vector = static_cast<uint32_t>(comp_vector)};
  return ibv_cq_ex_to_cq(create_cq_ex(context, &attr));
}

// If one part cannot be resized, those before it get their old size back.
RDMAPMD_EXPORT int ibv_resize_cq(ibv_cq* cq, int cqe) {
  return control(cq, [=] {
    uint32_t entries = 0;
    for (const CqPart* part = &Cq::of(cq).first; part != nullptr; part = part->next) {
      const int error = resize_part(*part, entries = static_cast<uint32_t>(cqe));
      if (error == 0) continue;
      for (const CqPart* done = &Cq::of(cq).first; done != part; done = done->next)
        resize_part(*done, entries = static_cast<uint32_t>(cq->cqe));
      return error;
    }
    cq->cqe = static_cast<int>(entries);
    return 0;
  });
}

RDMAPMD_EXPORT int ibv_destroy_cq(ibv_cq* cq) { return destroy(cq); }

RDMAPMD_EXPORT void ibv_ack_cq_events(ibv_cq* cq, unsigned count) {
  std::atomic_ref(cq->comp_events_completed) += count;
  Cq::of(cq).comp_events.acknowledge(count);
}
