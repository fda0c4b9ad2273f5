// Shared receive queues.
#include "verbs/control.h"

using namespace rdmapmd::verbs;

namespace {

rdmapmd_srq* native_srq(ibv_srq* srq) { return static_cast<Srq*>(srq)->native; }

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
    rdmapmd_srq_init init{.size = sizeof init,
                          .context = srq.get(),
                          .pd = native_of(attr->pd),
                          .type = type,
                          .attr = attr->attr,
                          .xrcd = native_of(xrcd),
                          .cq = native_of(cq)};
    srq->native = api.create_srq(adapter_of(context).group, &init);
    if (srq->native == nullptr) return api.error_code();
    static_cast<ibv_srq&>(*srq) = {.context = context, .srq_context = attr->srq_context, .pd = attr->pd};
    attr->attr = init.attr;
    created = srq.release();
    const auto destroy_native = [created] {
      return discard_async_events(api.destroy_srq(created->native), created->context, created->async_events);
    };
    register_object(created, {.context = context,
                              .destroy_native = destroy_native,
                              .free = free_when_acknowledged(created),
                              .dependencies = {attr->pd}});
    return 0;
  });
}

int post_srq_recv(ibv_srq* srq, ibv_recv_wr* wr_list, ibv_recv_wr** bad_wr) {
  return post_list(srq, wr_list, bad_wr,
                   [srq](ibv_recv_wr* wr) { return api.post_srq_recv(native_srq(srq), wr, 1); });
}

}  // namespace

void rdmapmd::verbs::install_srq_ops(verbs_context& context) {
  context.context.ops.post_srq_recv = post_srq_recv;
  context.create_srq_ex = create_srq_ex;
  context.get_srq_num = [](ibv_srq* srq, uint32_t* number) {
    return control(srq, [=] { return -api.get_srq_num(native_srq(srq), number); });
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
  return control(srq, [=] {
    if (const int status = api.modify_srq(native_srq(srq), attr, mask); status != 0) return -status;
    if (ibv_srq_attr now{}; (mask & IBV_SRQ_MAX_WR) != 0 && api.query_srq(native_srq(srq), &now) == 0)
      attr->max_wr = now.max_wr;
    return 0;
  });
}

RDMAPMD_EXPORT int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* attr) {
  return control(srq, [=] { return -api.query_srq(native_srq(srq), attr); });
}

RDMAPMD_EXPORT int ibv_destroy_srq(ibv_srq* srq) { return destroy(srq); }
