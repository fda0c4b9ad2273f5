// Queue pairs.
#include "support/rollback.h"
#include "verbs/control.h"

using namespace rdmapmd::verbs;

namespace {

// Every card accepts this much inline data, so programs send it without asking for it in max_inline_data.
constexpr uint32_t kMinInlineData = 64;

uint64_t supported_send_ops(ibv_context* context, ibv_qp_type type) {
  constexpr uint64_t kUdOps = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
  constexpr uint64_t kUcOps = kUdOps | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
                              IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW;
  rdmapmd_device_info info{.size = sizeof info};
  api.query_device(adapter_of(context).device, &info);
  return info.send_ops & (type == IBV_QPT_UD ? kUdOps : type == IBV_QPT_UC ? kUcOps : UINT64_MAX);
}

int check_init_attr(ibv_context* context, const ibv_qp_init_attr_ex& attr) {
  const auto has = [&attr](uint32_t bit) { return (attr.comp_mask & bit) != 0; };
  if (has(~uint32_t{IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
                    IBV_QP_INIT_ATTR_SEND_OPS_FLAGS}) ||
      (has(IBV_QP_INIT_ATTR_CREATE_FLAGS) && attr.create_flags != 0) ||
      (has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) &&
       (attr.send_ops_flags & ~supported_send_ops(context, attr.qp_type)) != 0))
    return EOPNOTSUPP;
  return has(attr.qp_type == IBV_QPT_XRC_RECV ? IBV_QP_INIT_ATTR_XRCD : IBV_QP_INIT_ATTR_PD) ? 0 : EINVAL;
}

// Copies only the attributes that the QP type uses, since the others may be uninitialised.
ibv_qp_init_attr_ex relevant_init_attr(const ibv_qp_init_attr_ex& given) {
  // The fields are copied one by one, since an older program passes a shorter struct.
  ibv_qp_init_attr_ex attr{given.qp_context, given.send_cq,    given.recv_cq,   given.srq, given.cap,
                           given.qp_type,    given.sq_sig_all, given.comp_mask, given.pd};
  if (attr.qp_type == IBV_QPT_XRC_RECV)
    return {.qp_context = attr.qp_context, .qp_type = attr.qp_type, .xrcd = given.xrcd};
  if (attr.qp_type == IBV_QPT_XRC_SEND) std::tie(attr.recv_cq, attr.srq) = std::pair(nullptr, nullptr);
  return attr;
}

void detach_all_mcast(const void* object) {
  Qp& qp = Qp::of(static_cast<ibv_qp*>(const_cast<void*>(object)));
  const Group::Call call(*qp.group);
  for (const ibv_gid& group : std::exchange(qp.multicast_groups, {})) api.detach_mcast(qp.native, &group);
}

auto equals_gid(const ibv_gid* gid) {
  return [gid](const ibv_gid& other) { return std::ranges::equal(gid->raw, other.raw); };
}

// control() for a call on the native QP.
template <class Work>
int control_qp(ibv_qp* qp, Work work) {
  return control(qp, [&] { return in_group(*Qp::of(qp).group, work); });
}

// The lead group's lock is taken too if the QP has had an rdma_cm_id, since CM events use it under that lock.
int destroy_native_qp(Qp& qp) {
  Adapter& adapter = qp.group->adapter;
  std::optional<Group::Call> lead;
  if (qp.had_cm_id && !qp.group->is_lead()) lead.emplace(adapter.lead());
  const Group::Call call(*qp.group);
  if (const int status = api.destroy_qp(qp.native); status != 0) return -status;
  qp.clear_cm_id_qp_fields();
  adapter.placement.remove_qp(qp.qp_base.qp_num);
  context_of(qp.qp_base.context).events.discard_all_of(qp.async_events);
  return 0;
}

// A QP goes to the group of its SRQ, its receive CQ or its send CQ: the first that has one. An XRC target has
// no queues, and goes to the lead group.
Group& place_qp(Adapter& adapter, const ibv_qp_init_attr_ex& attr) {
  if (attr.send_cq == nullptr || attr.pd == nullptr) return adapter.lead();
  auto* srq = static_cast<Srq*>(attr.srq);
  if (srq != nullptr && srq->group != nullptr) return *srq->group;
  Cq& send_cq = Cq::of(attr.send_cq);
  Cq& recv_cq = attr.recv_cq != nullptr ? Cq::of(attr.recv_cq) : send_cq;
  Group& group = recv_cq.placed   ? *recv_cq.first.group
                 : send_cq.placed ? *send_cq.first.group
                                  : adapter.placement.choose(static_cast<Pd*>(attr.pd)->td, attr.qp_type,
                                                             recv_cq.channel != nullptr);
  if (srq != nullptr) return srq->place(group);
  return recv_cq.placed || send_cq.placed ? group : recv_cq.place(group);
}

// Returns 0 or an errno.
int create_native_qp(Qp& qp, const ibv_qp_init_attr_ex& attr) {
  Group& group = *qp.group;
  rdmapmd_qp_init init{.size = sizeof init,
                       .context = &qp,
                       .pd = attr.pd != nullptr ? native_of(attr.pd) : nullptr,
                       .type = attr.qp_type,
                       .sq_sig_all = attr.sq_sig_all,
                       .srq = attr.srq != nullptr ? static_cast<Srq*>(attr.srq)->native : nullptr,
                       .cap = attr.cap,
                       .xrcd = native_of(attr.xrcd)};
  init.cap.max_inline_data = std::max(init.cap.max_inline_data, kMinInlineData);
  const auto find_native = [&group](ibv_cq* cq, rdmapmd_cq*& native) {
    return cq == nullptr || (native = Cq::of(cq).native_in(group)) != nullptr;
  };
  if (!find_native(attr.send_cq, init.send_cq) || !find_native(attr.recv_cq, init.recv_cq)) return errno;
  const Group::Call call(group);
  qp.native = api.create_qp(group.native, &init);
  if (qp.native == nullptr) return api.error_code();
  rdmapmd::Rollback created([&qp] { api.destroy_qp(qp.native); });
  if (attr.qp_type != IBV_QPT_XRC_RECV)
    group.adapter.placement.add_qp(group, api.qp_num(qp.native), attr.qp_type);
  created.cancel();
  qp.cap = init.cap;
  return 0;
}

// Fills in the ibv_qp of a QP whose native object exists, and adds it to the registry. The `context` is set
// already, since a shared XRC target can have an event at once.
ibv_qp* register_qp(Qp* qp, ibv_context* context, const ibv_qp_init_attr_ex& attr) {
  ibv_qp& base = qp->qp_base;
  base.qp_context = attr.qp_context;
  base.pd = attr.pd;
  base.send_cq = attr.send_cq;
  base.recv_cq = attr.recv_cq;
  base.srq = attr.srq;
  base.qp_num = api.qp_num(qp->native);
  base.state = IBV_QPS_RESET;
  base.qp_type = attr.qp_type;
  qp->sq_sig_all = attr.sq_sig_all;
  qp->extended = (attr.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0;
  install_wr_ops(*qp);
  register_object(&qp->qp_base, {.context = context,
                                 .destroy_native = [qp] { return destroy_native_qp(*qp); },
                                 .free = free_when_acknowledged(qp),
                                 .dependencies = {attr.pd, attr.send_cq, attr.recv_cq, attr.srq},
                                 .force_detach = detach_all_mcast});
  return &qp->qp_base;
}

ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* given) {
  return create<ibv_qp>(context, [=](ibv_qp*& created) {
    if (const int error = check_init_attr(context, *given); error != 0) return error;
    const ibv_qp_init_attr_ex attr = relevant_init_attr(*given);
    if (!all_belong_to(context, {attr.pd, attr.send_cq, attr.recv_cq, attr.srq, attr.xrcd})) return EINVAL;
    auto qp = make_queue<Qp>(attr.pd);
    qp->group = &place_qp(adapter_of(context), attr);
    qp->qp_base.context = context;
    if (const int error = create_native_qp(*qp, attr); error != 0) return error;
    given->cap = qp->cap;
    created = register_qp(qp.release(), context, attr);
    return 0;
  });
}

ibv_qp* open_qp(ibv_context* context, ibv_qp_open_attr* attr) {
  return create<ibv_qp>(context, [=](ibv_qp*& created) {
    constexpr uint32_t kNeeded = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
    if (attr->comp_mask >= IBV_QP_OPEN_ATTR_RESERVED) return EOPNOTSUPP;
    if ((attr->comp_mask & kNeeded) != kNeeded || attr->qp_type != IBV_QPT_XRC_RECV ||
        !all_belong_to(context, {attr->xrcd}))
      return EINVAL;
    auto qp = make_queue<Qp>(nullptr);
    qp->group = &adapter_of(context).lead();
    qp->qp_base.context = context;
    const auto open_native = [&] {
      qp->native = api.open_qp(qp->group->native, native_of(attr->xrcd), attr->qp_num, qp.get());
      return qp->native != nullptr ? 0 : api.error_code();
    };
    if (const int error = in_group(*qp->group, open_native)) return error;
    void* qp_context = (attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT) != 0 ? attr->qp_context : nullptr;
    created = register_qp(qp.release(), context, {.qp_context = qp_context, .qp_type = IBV_QPT_XRC_RECV});
    created->state = IBV_QPS_UNKNOWN;
    return 0;
  });
}

// RDMAPMD_MORE defers the doorbell to the last WR of the list. If a WR fails, the last is never posted, so
// the earlier WRs are sent with rdmapmd_flush().
int post_send(ibv_qp* handle, ibv_send_wr* wr_list, ibv_send_wr** bad_wr) {
  Qp& qp = Qp::of(handle);
  return post_list(*qp.group, wr_list, bad_wr, [&qp](ibv_send_wr* wr) {
    const unsigned flags = wr->next != nullptr ? RDMAPMD_MORE : qp.group->flags_of_last_post();
    if (api.post_send(qp.native, wr, 1, flags) != 0) [[likely]]
      return 0;
    const int error = api.error_code();
    api.flush(qp.group->native);
    return error;
  });
}

int post_recv(ibv_qp* handle, ibv_recv_wr* wr_list, ibv_recv_wr** bad_wr) {
  Qp& qp = Qp::of(handle);
  return post_list(*qp.group, wr_list, bad_wr,
                   [&qp](ibv_recv_wr* wr) { return error_of_post(api.post_recv(qp.native, wr, 1)); });
}

}  // namespace

int rdmapmd::verbs::modify_native_qp(Qp& qp, const ibv_qp_attr& attr, int mask) {
  constexpr int kConnects = IBV_QP_AV | IBV_QP_DEST_QPN;
  if ((mask & IBV_QP_STATE) != 0 && attr.qp_state == IBV_QPS_ERR) qp.group->drain();
  const int status = api.modify_qp(qp.native, &attr, mask);
  if (status == 0 && (mask & kConnects) == kConnects)
    qp.group->adapter.placement.note_connection(*qp.group, attr);
  return status;
}

void rdmapmd::verbs::install_qp_ops(verbs_context& context) {
  context.context.ops.post_send = post_send;
  context.context.ops.post_recv = post_recv;
  context.create_qp_ex = create_qp_ex;
  context.open_qp = open_qp;
}

RDMAPMD_EXPORT ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* attr) {
  ibv_qp_init_attr_ex extended{attr->qp_context, attr->send_cq,    attr->recv_cq,       attr->srq, attr->cap,
                               attr->qp_type,    attr->sq_sig_all, IBV_QP_INIT_ATTR_PD, pd};
  ibv_qp* qp = create_qp_ex(owner_of(pd), &extended);
  attr->cap = extended.cap;
  return qp;
}

RDMAPMD_EXPORT ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) { return Qp::of(qp).extended ? &Qp::of(qp) : nullptr; }

RDMAPMD_EXPORT int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int mask) {
  return control_qp(qp, [=] {
    if (const int status = modify_native_qp(Qp::of(qp), *attr, mask); status != 0) return -status;
    if ((mask & IBV_QP_STATE) != 0) set_state(qp, attr->qp_state);
    return 0;
  });
}

RDMAPMD_EXPORT int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int /*mask*/, ibv_qp_init_attr* init) {
  return control_qp(qp, [=] {
    if (api.query_qp(Qp::of(qp).native, attr) != 0) return api.error_code();
    *init = {qp->qp_context, qp->send_cq, qp->recv_cq,          qp->srq,
             attr->cap,      qp->qp_type, Qp::of(qp).sq_sig_all};
    set_state(qp, attr->qp_state);
    return 0;
  });
}

// The data of a WR is not promised to be written in order. Only the last byte of an RDMA WRITE is sure to
// land last.
RDMAPMD_EXPORT int ibv_query_qp_data_in_order(ibv_qp* /*qp*/, ibv_wr_opcode /*op*/, uint32_t /*flags*/) {
  return 0;
}

RDMAPMD_EXPORT int ibv_destroy_qp(ibv_qp* qp) { return destroy(qp); }

RDMAPMD_EXPORT int ibv_attach_mcast(ibv_qp* qp, const ibv_gid* gid, uint16_t /*lid*/) {
  return control_qp(qp, [=] {
    std::vector<ibv_gid>& groups = Qp::of(qp).multicast_groups;
    groups.reserve(groups.size() + 1);
    const int error = -api.attach_mcast(Qp::of(qp).native, gid);
    if (error == 0 && std::ranges::none_of(groups, equals_gid(gid))) groups.push_back(*gid);
    return error;
  });
}

RDMAPMD_EXPORT int ibv_detach_mcast(ibv_qp* qp, const ibv_gid* gid, uint16_t /*lid*/) {
  return control_qp(qp, [=] {
    const int error = -api.detach_mcast(Qp::of(qp).native, gid);
    if (error == 0) std::erase_if(Qp::of(qp).multicast_groups, equals_gid(gid));
    return error;
  });
}
