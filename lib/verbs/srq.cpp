// Shared receive queues.
#include "verbs/control.h"

using namespace rdmapmd::verbs;

namespace {

Group& current_group(Srq& srq) { return srq.group != nullptr ? *srq.group : adapter_of(&srq).lead(); }

// control() for a call on the native SRQ, which `work` is given. `work` returns 0 or a negative errno.
template <class Work>
int control_srq(ibv_srq* handle, Work work) {
  return control(handle, [&] {
    Srq& srq = *static_cast<Srq*>(handle);
    return in_group(current_group(srq), [&] { return -work(srq.native); });
  });
}

int destroy_native_srq(Srq& srq) {
  if (const int status = in_group(current_group(srq), [&] { return api.destroy_srq(srq.native); }))
    return -status;
  if (srq.group != nullptr) adapter_of(&srq).placement.remove_queue(*srq.group);
  context_of(srq.context).events.discard_all_of(srq.async_events);
  return 0;
}

// An XRC SRQ needs no QP to receive, so it is placed at once, with its CQ.
Group& group_of_xrc_srq(Cq& cq, const Pd& pd) {
  if (cq.placed) return *cq.first.group;
  return cq.place(adapter_of(cq.context).placement.choose(pd.td, IBV_QPT_XRC_RECV, cq.channel != nullptr));
}

// Copies an SRQ that is not placed to another group, with its size, its posted WRs and its limit. Returns
// null after a failure.
rdmapmd_srq* copy_srq(Srq& srq, Group& group) {
  rdmapmd_srq_init init{.size = sizeof init, .context = &srq, .pd = native_of(srq.pd)};
  if (in_group(current_group(srq), [&] { return api.query_srq(srq.native, &init.attr); }) != 0)
    return nullptr;
  const ibv_srq_attr armed{.srq_limit = std::exchange(init.attr.srq_limit, 0)};
  const Group::Call call(group);
  rdmapmd_srq* copy = api.create_srq(group.native, &init);
  if (copy == nullptr) return nullptr;
  const auto post_again = [copy](auto& receive) {
    auto& [wr_id, sges] = receive;
    const ibv_recv_wr wr{.wr_id = wr_id, .sg_list = sges.data(), .num_sge = static_cast<int>(sges.size())};
    return api.post_srq_recv(copy, &wr, 1) == 1;
  };
  if (std::ranges::all_of(srq.early_receives, post_again) &&
      (armed.srq_limit == 0 || api.modify_srq(copy, &armed, IBV_SRQ_LIMIT) == 0))
    return copy;
  api.destroy_srq(copy);
  return nullptr;
}

ibv_srq* create_srq_ex(ibv_context* context, ibv_srq_init_attr_ex* attr) {
  return create<Srq>(context, [=](Srq*& created) {
    const auto has = [attr](uint32_t bit) { return (attr->comp_mask & bit) != 0; };
    if (attr->comp_mask >= IBV_SRQ_INIT_ATTR_RESERVED || !has(IBV_SRQ_INIT_ATTR_PD) || attr->pd == nullptr ||
        !all_belong_to(context, {attr->pd}))
      return EINVAL;
    const ibv_srq_type type = has(IBV_SRQ_INIT_ATTR_TYPE) ? attr->srq_type : IBV_SRQT_BASIC;
    ibv_xrcd* xrcd = type == IBV_SRQT_XRC && has(IBV_SRQ_INIT_ATTR_XRCD) ? attr->xrcd : nullptr;
    ibv_cq* cq = type == IBV_SRQT_XRC && has(IBV_SRQ_INIT_ATTR_CQ) ? attr->cq : nullptr;
    if (!all_belong_to(context, {xrcd, cq})) return EINVAL;

    auto srq = make_queue<Srq>(attr->pd);
    Adapter& adapter = adapter_of(context);
    Group& group = cq != nullptr ? group_of_xrc_srq(Cq::of(cq), *static_cast<Pd*>(attr->pd)) : adapter.lead();
    rdmapmd_srq_init init{.size = sizeof init,
                          .context = srq.get(),
                          .pd = native_of(attr->pd),
                          .type = type,
                          .attr = attr->attr,
                          .xrcd = native_of(xrcd),
                          .cq = cq != nullptr ? Cq::of(cq).first.native : nullptr};
    const auto create_native = [&] {
      srq->native = api.create_srq(group.native, &init);
      return srq->native != nullptr ? 0 : api.error_code();
    };
    if (const int error = in_group(group, create_native)) return error;
    if (cq != nullptr) adapter.placement.add_queue(*(srq->group = &group));
    srq->max_sge = init.attr.max_sge;
    static_cast<ibv_srq&>(*srq) = {.context = context, .srq_context = attr->srq_context, .pd = attr->pd};
    attr->attr = init.attr;
    created = srq.release();
    register_object(created, {.context = context,
                              .destroy_native = [created] { return destroy_native_srq(*created); },
                              .free = free_when_acknowledged(created),
                              .dependencies = {attr->pd, cq}});
    return 0;
  });
}

// Posts a WR, and keeps a copy of it if the SRQ is not placed. Returns 0 or an errno.
int post_early_receive(Srq& srq, const ibv_recv_wr& wr) try {
  const bool keeps = srq.group == nullptr && static_cast<uint32_t>(wr.num_sge) <= srq.max_sge;
  if (keeps) srq.early_receives.emplace_back(wr.wr_id, std::vector(wr.sg_list, wr.sg_list + wr.num_sge));
  const int error = error_of_post(api.post_srq_recv(srq.native, &wr, 1));
  if (keeps && error != 0) srq.early_receives.pop_back();
  return error;
} catch (const std::bad_alloc&) {
  return ENOMEM;
}

// Another thread may place the SRQ before this one has the control mutex.
[[gnu::noinline]] int post_to_unplaced_srq(Srq& srq, ibv_recv_wr* wr_list, ibv_recv_wr** bad_wr) {
  std::optional<Adapter::ControlCall> call;
  if (!adapter_of(&srq).abandoned()) call.emplace(adapter_of(&srq));
  return post_list(current_group(srq), wr_list, bad_wr,
                   [&srq](ibv_recv_wr* wr) { return post_early_receive(srq, *wr); });
}

int post_srq_recv(ibv_srq* handle, ibv_recv_wr* wr_list, ibv_recv_wr** bad_wr) {
  Srq& srq = *static_cast<Srq*>(handle);
  Group* group = srq.group.load(std::memory_order_acquire);
  if (group == nullptr) [[unlikely]]
    return post_to_unplaced_srq(srq, wr_list, bad_wr);
  return post_list(*group, wr_list, bad_wr,
                   [&srq](ibv_recv_wr* wr) { return error_of_post(api.post_srq_recv(srq.native, wr, 1)); });
}

}  // namespace

Group& Srq::place(Group& wanted) {
  Group* chosen = &wanted.adapter.lead();
  if (rdmapmd_srq* moved = &wanted != chosen ? copy_srq(*this, wanted) : nullptr) {
    in_group(*chosen, [this] { api.destroy_srq(native); });
    native = moved;
    chosen = &wanted;
  }
  early_receives = decltype(early_receives)();
  chosen->adapter.placement.add_queue(*chosen);
  return *(group = chosen);
}

void rdmapmd::verbs::install_srq_ops(verbs_context& context) {
  context.context.ops.post_srq_recv = post_srq_recv;
  context.create_srq_ex = create_srq_ex;
  context.get_srq_num = [](ibv_srq* srq, uint32_t* number) {
    return control_srq(srq, [=](rdmapmd_srq* native) { return api.get_srq_num(native, number); });
  };
}

RDMAPMD_EXPORT ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* attr) {
  ibv_srq_init_attr_ex extended{
      .srq_context = attr->srq_context, .attr = attr->attr, .comp_mask = IBV_SRQ_INIT_ATTR_PD, .pd = pd};
  ibv_srq* srq = create_srq_ex(owner_of(pd), &extended);
  attr->attr = extended.attr;
  return srq;
}

RDMAPMD_EXPORT int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* attr, int mask) {
  return control_srq(srq, [=](rdmapmd_srq* native) {
    if (const int status = api.modify_srq(native, attr, mask); status != 0) return status;
    if (ibv_srq_attr now{}; (mask & IBV_SRQ_MAX_WR) != 0 && api.query_srq(native, &now) == 0)
      attr->max_wr = now.max_wr;
    return 0;
  });
}

RDMAPMD_EXPORT int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* attr) {
  return control_srq(srq, [=](rdmapmd_srq* native) { return api.query_srq(native, attr); });
}

RDMAPMD_EXPORT int ibv_destroy_srq(ibv_srq* srq) { return destroy(srq); }
