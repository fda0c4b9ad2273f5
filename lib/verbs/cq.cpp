// CQs, extended CQs (ibv_cq_ex) and completion channels.
#include "verbs/control.h"

using namespace rdmapmd::verbs;

namespace {

int poll_cq(ibv_cq* cq, int count, ibv_wc* completions) {
  if (adapter_of(cq).abandoned()) return -with_errno(EIO);
  using enum Adapter::Call::Kind;
  Adapter::Call call(adapter_of(cq), data);
  const auto max_count = static_cast<uint16_t>(std::clamp(count, 0, UINT16_MAX));
  const int found = api.poll_cq(Cq::of(cq).native, completions, max_count);
  if (found < max_count) call.kind = found == 0 ? empty_poll : short_poll;
  return found;
}

int req_notify_cq(ibv_cq* handle, int solicited_only) try {
  if (adapter_of(handle).abandoned()) return with_errno(EIO);
  Cq& cq = Cq::of(handle);
  if (cq.channel == nullptr) return 0;
  const Adapter::Call call(adapter_of(handle), Adapter::Call::Kind::data);
  if (!cq.next_comp_event) {
    cq.next_comp_event = std::make_unique<EventQueue<ibv_cq*>::Slot>();
    adapter_of(handle).count_armed_cqs(1);
  }
  api.req_notify_cq(cq.native, solicited_only);
  return 0;
} catch (const std::bad_alloc&) {
  return with_errno(ENOMEM);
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
  std::unique_lock lock(static_cast<Cq*>(cq)->poll_mutex);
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
  cq.end_poll = [](ibv_cq_ex* self) { static_cast<Cq*>(self)->poll_mutex.unlock(); };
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

int destroy_native_cq(Cq& cq) {
  if (const int error = discard_async_events(api.destroy_cq(cq.native), cq.context, cq.async_events))
    return error;
  if (cq.next_comp_event) adapter_of(cq.context).count_armed_cqs(-1);
  if (cq.channel == nullptr) return 0;
  static_cast<CompChannel*>(cq.channel)->events.discard_all_of(cq.comp_events);
  --cq.channel->refcnt;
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
    rdmapmd_cq_init init{.size = sizeof init, .context = cq.get(), .entries = attr->cqe};
    cq->native = api.create_cq(adapter_of(context).group, &init);
    if (cq->native == nullptr) return api.error_code();
    static_cast<ibv_cq_ex&>(*cq) = {.context = context,
                                    .channel = attr->channel,
                                    .cq_context = attr->cq_context,
                                    .cqe = static_cast<int>(init.entries)};
    cq->wants_timestamps = (attr->wc_flags & kTimestampFlags) != 0;
    install_extended_poll_ops(*cq);
    if (attr->channel != nullptr) ++attr->channel->refcnt;
    created = cq.release();
    register_object(created, {.context = context,
                              .destroy_native = [created] { return destroy_native_cq(*created); },
                              .free = free_when_acknowledged(created),
                              .dependencies = {attr->channel, domain}});
    return 0;
  });
}

}  // namespace

void Cq::notify() {
  if (!next_comp_event) return;
  adapter_of(context).count_armed_cqs(-1);
  next_comp_event->event = as_ibv_cq();
  static_cast<CompChannel*>(channel)->events.push(std::move(next_comp_event), &comp_events);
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

RDMAPMD_EXPORT int ibv_resize_cq(ibv_cq* cq, int cqe) {
  return control(cq, [=] {
    auto entries = static_cast<uint32_t>(cqe);
    if (api.resize_cq(Cq::of(cq).native, &entries) != 0) return api.error_code();
    cq->cqe = static_cast<int>(entries);
    return 0;
  });
}

RDMAPMD_EXPORT int ibv_destroy_cq(ibv_cq* cq) { return destroy(cq); }

RDMAPMD_EXPORT ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return create<CompChannel>(context, [=](CompChannel*& created) {
    auto channel = std::make_unique<CompChannel>();
    channel->context = context;
    channel->fd = channel->events.fd();
    if (channel->fd < 0) return errno;
    created = channel.release();
    register_object(created, {.context = context, .free = [created](bool) { delete created; }});
    return 0;
  });
}

RDMAPMD_EXPORT int ibv_destroy_comp_channel(ibv_comp_channel* channel) { return destroy(channel); }

RDMAPMD_EXPORT int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  if (with_errno(adapter_of(channel).abandoned() ? EIO : 0) != 0) return -1;
  const auto notified = static_cast<CompChannel*>(channel)->events.pop();
  if (!notified) return -1;
  *cq = *notified;
  *cq_context = (*cq)->cq_context;
  return 0;
}

RDMAPMD_EXPORT void ibv_ack_cq_events(ibv_cq* cq, unsigned count) {
  std::atomic_ref(cq->comp_events_completed) += count;
  Cq::of(cq).comp_events.acknowledge(count);
}
