// Queue pairs.
#include "verbs/control.h"

using namespace rdmapmd::verbs;

namespace {

// Programs send this much inline without asking, because every card takes it.
constexpr uint32_t kLeastInline = 64;

uint64_t operations_of(ibv_context* context, ibv_qp_type type) {
  constexpr uint64_t kOfUd = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
  constexpr uint64_t kOfUc = kOfUd | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
                             IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW;
  rdmapmd_device_info info{.size = sizeof info};
  rdmapmd_query_device(adapter_of(context).device, &info);
  return info.send_ops & (type == IBV_QPT_UD ? kOfUd : type == IBV_QPT_UC ? kOfUc : UINT64_MAX);
}

int check(ibv_context* context, const ibv_qp_init_attr_ex& attr) {
  const auto has = [&attr](uint32_t bit) { return (attr.comp_mask & bit) != 0; };
  if (has(~uint32_t{IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS}) ||
      (has(IBV_QP_INIT_ATTR_CREATE_FLAGS) && attr.create_flags != 0) ||
      (has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) &&
       (attr.send_ops_flags & ~operations_of(context, attr.qp_type)) != 0))
    return EOPNOTSUPP;
  return has(IBV_QP_INIT_ATTR_PD) && attr.pd != nullptr &&
                 all_known({attr.pd, attr.send_cq, attr.recv_cq, attr.srq})
             ? 0
             : EINVAL;
}

ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* attr) {
  return create<ibv_qp>(context, [=](ibv_qp*& made) {
    if (const int error = check(context, *attr); error != 0) return error;
    const auto native_cq = [](ibv_cq* cq) { return cq != nullptr ? Cq::of(cq).native : nullptr; };
    auto owned = std::make_unique<Qp>();
    rdmapmd_qp_init init{.size = sizeof init,
                         .context = owned.get(),
                         .pd = native_of(attr->pd),
                         .type = attr->qp_type,
                         .sq_sig_all = attr->sq_sig_all,
                         .send_cq = native_cq(attr->send_cq),
                         .recv_cq = native_cq(attr->recv_cq),
                         .srq = attr->srq != nullptr ? static_cast<Srq*>(attr->srq)->native : nullptr,
                         .cap = attr->cap};
    init.cap.max_inline_data = std::max(init.cap.max_inline_data, kLeastInline);
    owned->native = rdmapmd_create_qp(adapter_of(context).group, &init);
    if (owned->native == nullptr) return rte_errno;

    Qp* qp = owned.release();
    qp->qp_base = {.context = context,
                   .qp_context = attr->qp_context,
                   .pd = attr->pd,
                   .send_cq = attr->send_cq,
                   .recv_cq = attr->recv_cq,
                   .srq = attr->srq,
                   .qp_num = rdmapmd_qp_num(qp->native),
                   .state = IBV_QPS_RESET,
                   .qp_type = attr->qp_type};
    qp->cap = attr->cap = init.cap;
    qp->signals_all = attr->sq_sig_all;
    qp->extended = (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0;
    offer_work_requests(*qp);
    made = &qp->qp_base;
    enrol(made, {context,
                 [qp] { return -rdmapmd_destroy_qp(qp->native); },
                 free_when_acknowledged(qp, context),
                 {attr->pd}});
    return 0;
  });
}

// Those before a refused request have waited for a last one that will not come.
int post_send(ibv_qp* qp, ibv_send_wr* requests, ibv_send_wr** refused) {
  return post_list(qp, requests, refused, [qp](ibv_send_wr* wr) {
    const uint16_t posted =
        rdmapmd_post_send(Qp::of(qp).native, wr, 1, wr->next != nullptr ? RDMAPMD_MORE : 0);
    if (posted == 0) rdmapmd_flush(adapter_of(qp).group);
    return posted;
  });
}

int post_recv(ibv_qp* qp, ibv_recv_wr* requests, ibv_recv_wr** refused) {
  return post_list(qp, requests, refused,
                   [qp](ibv_recv_wr* wr) { return rdmapmd_post_recv(Qp::of(qp).native, wr, 1); });
}

}  // namespace

void rdmapmd::verbs::offer_qps(verbs_context& context) {
  context.context.ops.post_send = post_send;
  context.context.ops.post_recv = post_recv;
  context.create_qp_ex = create_qp_ex;
}

RDMAPMD_EXPORT ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* attr) {
  ibv_qp_init_attr_ex extended{attr->qp_context, attr->send_cq,    attr->recv_cq,       attr->srq, attr->cap,
                               attr->qp_type,    attr->sq_sig_all, IBV_QP_INIT_ATTR_PD, pd};
  ibv_qp* qp = create_qp_ex(pd != nullptr && all_known({pd}) ? pd->context : nullptr, &extended);
  attr->cap = extended.cap;
  return qp;
}

RDMAPMD_EXPORT ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) { return Qp::of(qp).extended ? &Qp::of(qp) : nullptr; }

RDMAPMD_EXPORT int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int mask) {
  return control(qp, [=] {
    if (rdmapmd_modify_qp(Qp::of(qp).native, attr, mask) != 0) return rte_errno;
    if ((mask & IBV_QP_STATE) != 0) qp->state = attr->qp_state;
    return 0;
  });
}

RDMAPMD_EXPORT int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int /*mask*/, ibv_qp_init_attr* init) {
  return control(qp, [=] {
    if (rdmapmd_query_qp(Qp::of(qp).native, attr) != 0) return rte_errno;
    *init = {qp->qp_context, qp->send_cq, qp->recv_cq,           qp->srq,
             attr->cap,      qp->qp_type, Qp::of(qp).signals_all};
    qp->state = attr->qp_state;
    return 0;
  });
}

// Only the last byte of a write is sure to land last.
RDMAPMD_EXPORT int ibv_query_qp_data_in_order(ibv_qp* /*qp*/, ibv_wr_opcode /*op*/, uint32_t /*flags*/) {
  return 0;
}

RDMAPMD_EXPORT int ibv_destroy_qp(ibv_qp* qp) { return destroy(qp); }

RDMAPMD_EXPORT int ibv_attach_mcast(ibv_qp* qp, const ibv_gid* gid, uint16_t /*lid*/) {
  return control(qp, [=] { return -rdmapmd_attach_mcast(Qp::of(qp).native, gid); });
}

RDMAPMD_EXPORT int ibv_detach_mcast(ibv_qp* qp, const ibv_gid* gid, uint16_t /*lid*/) {
  return control(qp, [=] { return -rdmapmd_detach_mcast(Qp::of(qp).native, gid); });
}
