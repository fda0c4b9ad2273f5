// The QPs, SRQs and CQs that librdmacm creates for an id, and rdma_create_ep.
#include <fcntl.h>

#include "rdmacm/id.h"

using namespace rdmapmd::rdmacm;

namespace {

constexpr int kResolveTimeoutMs = 2000;

// The id is the CQ's context, which rdma_get_send_comp and rdma_get_recv_comp check.
bool make_cq(Id& id, uint32_t entries, ibv_comp_channel*& channel, ibv_cq*& cq) {
  channel = ibv_create_comp_channel(id.verbs);
  cq = channel != nullptr ? ibv_create_cq(id.verbs, static_cast<int>(std::max(entries, 1U)), &id, channel, 0)
                          : nullptr;
  return cq != nullptr;
}

// Destroys the CQs and completion channels that were created for the id. A CQ that an XRC SRQ still uses
// stays, and so does its channel.
void destroy_cqs(Id& id) {
  const int error = errno;
  for (ibv_cq** cq : {&id.send_cq, &id.recv_cq})
    if (*cq != nullptr && ibv_destroy_cq(*cq) == 0) *cq = nullptr;
  for (ibv_comp_channel** channel : {&id.send_cq_channel, &id.recv_cq_channel})
    if (*channel != nullptr && ibv_destroy_comp_channel(*channel) == 0) *channel = nullptr;
  errno = error;
}

ibv_xrcd* default_xrcd(CmDevice& cm_device) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  ibv_xrcd_init_attr attr{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
  if (cm_device.xrcd == nullptr) cm_device.xrcd = ibv_open_xrcd(cm_device.context, &attr);
  return cm_device.xrcd;
}

// Moves a new QP to INIT, so that receives can be posted at once. A UD QP needs no peer, so it goes on to
// RTS, as in librdmacm's ucma_init_ud_qp.
int init_qp(ibv_qp* qp, uint8_t port) {
  const bool datagrams = qp->qp_type == IBV_QPT_UD;
  ibv_qp_attr attr{.qp_state = IBV_QPS_INIT, .qkey = RDMA_UDP_QKEY, .port_num = port};
  const int error = ibv_modify_qp(
      qp, &attr,
      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | (datagrams ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS));
  if (error != 0 || !datagrams) return error;
  attr.qp_state = IBV_QPS_RTR;
  if (const int rtr_error = ibv_modify_qp(qp, &attr, IBV_QP_STATE); rtr_error != 0) return rtr_error;
  attr.qp_state = IBV_QPS_RTS;
  return ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN);
}

// Event delivery reads `qp`, so it is set under the group lock.
int set_qp(Id& id, ibv_qp* qp) {
  return with_group_lock(*id.cm_device, [&id, qp] {
    id.qp = qp;
    id.track_qp();
    return 0;
  });
}

uint32_t recv_cq_size(const ibv_qp_init_attr_ex& attr) {
  ibv_srq_attr srq_attr{};
  return attr.srq != nullptr && ibv_query_srq(attr.srq, &srq_attr) == 0 ? srq_attr.max_wr
                                                                        : attr.cap.max_recv_wr;
}

bool fill_xrc_defaults(Id& id, ibv_srq_init_attr_ex& attr) {
  if ((attr.comp_mask & IBV_SRQ_INIT_ATTR_XRCD) == 0 || attr.xrcd == nullptr)
    attr.xrcd = default_xrcd(*id.cm_device);
  if ((attr.comp_mask & IBV_SRQ_INIT_ATTR_CQ) == 0 || attr.cq == nullptr)
    attr.cq = id.recv_cq != nullptr || make_cq(id, attr.attr.max_wr, id.recv_cq_channel, id.recv_cq)
                  ? id.recv_cq
                  : nullptr;
  attr.comp_mask |= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
  return attr.xrcd != nullptr && attr.cq != nullptr;
}

int resolve_route(Id& id, const rdma_addrinfo& info) {
  if (info.ai_route_len == 0) return rdma_resolve_route(&id, kResolveTimeoutMs);
  if (rdma_set_option(&id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, info.ai_route, info.ai_route_len) != 0)
    return -1;
  return id.complete();
}

int setup_active_ep(Id& id, const rdma_addrinfo& info, ibv_pd* pd, ibv_qp_init_attr* attr) {
  const auto keep_connect_data = [&info](Id& self) {
    const auto* data = static_cast<const uint8_t*>(info.ai_connect);
    self.connect_data.assign(data, data + info.ai_connect_len);
    return 0;
  };
  if (rdma_resolve_addr(&id, info.ai_src_addr, info.ai_dst_addr, kResolveTimeoutMs) != 0 ||
      resolve_route(id, info) != 0 || control(&id, keep_connect_data) != 0)
    return -1;
  if (attr == nullptr) return 0;
  attr->qp_type = id.qp_type;
  return rdma_create_qp(&id, pd, attr);
}

int setup_passive_ep(Id& id, const rdma_addrinfo& info, ibv_pd* pd, const ibv_qp_init_attr* attr) {
  if (pd != nullptr) id.pd = pd;
  if (attr != nullptr) id.qp_init_attr.emplace(*attr).qp_type = id.qp_type;
  return rdma_bind_addr(&id, info.ai_src_addr);
}

}  // namespace

RDMAPMD_EXPORT int rdma_create_qp_ex(rdma_cm_id* handle, ibv_qp_init_attr_ex* attr) {
  if (!is_registered(handle) || handle->verbs == nullptr || handle->qp != nullptr)
    return to_cm_result(EINVAL);
  Id& id = Id::of(handle);
  const auto conflict = [](const ibv_cq* own, const ibv_cq* given) {
    return own != nullptr && given != nullptr && own != given;
  };
  if (conflict(id.send_cq, attr->send_cq) || conflict(id.recv_cq, attr->recv_cq)) return to_cm_result(EINVAL);
  ibv_qp_init_attr_ex full = *attr;
  if ((full.comp_mask & IBV_QP_INIT_ATTR_PD) == 0 || full.pd == nullptr) full.pd = id.pd;
  if (full.pd->context != id.verbs) return to_cm_result(EINVAL);
  full.comp_mask |= IBV_QP_INIT_ATTR_PD;
  if (full.srq == nullptr) full.srq = id.srq;

  const bool target = full.qp_type == IBV_QPT_XRC_RECV, initiator = full.qp_type == IBV_QPT_XRC_SEND;
  if (target && ((full.comp_mask & IBV_QP_INIT_ATTR_XRCD) == 0 || full.xrcd == nullptr)) {
    full.xrcd = default_xrcd(*id.cm_device);
    full.comp_mask |= IBV_QP_INIT_ATTR_XRCD;
  }
  ibv_qp* qp = nullptr;
  if ((target || full.send_cq != nullptr || id.send_cq != nullptr ||
       make_cq(id, full.cap.max_send_wr, id.send_cq_channel, id.send_cq)) &&
      (target || initiator || full.recv_cq != nullptr || id.recv_cq != nullptr ||
       make_cq(id, recv_cq_size(full), id.recv_cq_channel, id.recv_cq))) {
    if (full.send_cq == nullptr) full.send_cq = id.send_cq;
    if (full.recv_cq == nullptr) full.recv_cq = id.recv_cq;
    qp = ibv_create_qp_ex(id.verbs, &full);
  }
  if (const int error = qp != nullptr ? init_qp(qp, id.port_num) : errno; error != 0) {
    if (qp != nullptr) ibv_destroy_qp(qp);
    destroy_cqs(id);
    return to_cm_result(error);
  }
  *attr = full;
  id.pd = full.pd;
  id.qp_type = full.qp_type;
  return set_qp(id, qp);
}

RDMAPMD_EXPORT int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* attr) {
  ibv_qp_init_attr_ex extended{attr->qp_context, attr->send_cq,    attr->recv_cq,       attr->srq, attr->cap,
                               attr->qp_type,    attr->sq_sig_all, IBV_QP_INIT_ATTR_PD, pd};
  const int result = rdma_create_qp_ex(id, &extended);
  *attr = {extended.qp_context, extended.send_cq, extended.recv_cq,   extended.srq,
           extended.cap,        extended.qp_type, extended.sq_sig_all};
  return result;
}

RDMAPMD_EXPORT void rdma_destroy_qp(rdma_cm_id* handle) {
  if (!is_registered(handle)) return;
  const rdmapmd::NoCancellation no_cancel;
  Id& id = Id::of(handle);
  ibv_qp* qp = id.qp;
  if (set_qp(id, nullptr) != 0) return;
  if (qp != nullptr) {
    const std::scoped_lock lock(id.memberships_mutex);
    for (const auto& membership : id.memberships) ibv_detach_mcast(qp, &membership->gid, 0);
  }
  if (qp != nullptr) ibv_destroy_qp(qp);
  destroy_cqs(id);
}

RDMAPMD_EXPORT int rdma_create_srq_ex(rdma_cm_id* id, ibv_srq_init_attr_ex* attr) {
  if (!is_registered(id) || id->verbs == nullptr || id->srq != nullptr ||
      (attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) == 0)
    return to_cm_result(EINVAL);
  if ((attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) == 0 || attr->pd == nullptr) attr->pd = id->pd;
  attr->comp_mask |= IBV_SRQ_INIT_ATTR_PD;
  if (attr->srq_type != IBV_SRQT_XRC || fill_xrc_defaults(Id::of(id), *attr))
    id->srq = ibv_create_srq_ex(id->verbs, attr);
  if (id->srq == nullptr) {
    if (attr->srq_type == IBV_SRQT_XRC) destroy_cqs(Id::of(id));
    return -1;
  }
  return 0;
}

RDMAPMD_EXPORT int rdma_create_srq(rdma_cm_id* id, ibv_pd* pd, ibv_srq_init_attr* attr) {
  if (!is_registered(id)) return to_cm_result(EINVAL);
  ibv_srq_init_attr_ex extended{.srq_context = attr->srq_context,
                                .attr = attr->attr,
                                .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
                                .srq_type = id->qp_type == IBV_QPT_XRC_RECV ? IBV_SRQT_XRC : IBV_SRQT_BASIC,
                                .pd = pd};
  const int result = rdma_create_srq_ex(id, &extended);
  attr->attr = extended.attr;
  return result;
}

RDMAPMD_EXPORT void rdma_destroy_srq(rdma_cm_id* id) {
  if (!is_registered(id) || id->srq == nullptr) return;
  const rdmapmd::NoCancellation no_cancel;
  ibv_destroy_srq(std::exchange(id->srq, nullptr));
  destroy_cqs(Id::of(id));
}

RDMAPMD_EXPORT int rdma_create_ep(rdma_cm_id** created, rdma_addrinfo* info, ibv_pd* pd,
                                  ibv_qp_init_attr* attr) {
  if (created == nullptr || info == nullptr) return to_cm_result(EINVAL);
  rdma_cm_id* id = nullptr;
  if (rdma_create_id(nullptr, &id, nullptr, static_cast<rdma_port_space>(info->ai_port_space)) != 0)
    return -1;
  if (info->ai_qp_type != 0) id->qp_type = static_cast<ibv_qp_type>(info->ai_qp_type);
  if (((info->ai_flags & RAI_PASSIVE) != 0 ? setup_passive_ep(Id::of(id), *info, pd, attr)
                                           : setup_active_ep(Id::of(id), *info, pd, attr)) != 0) {
    const int error = errno;
    rdma_destroy_ep(id);
    return to_cm_result(error);
  }
  *created = id;
  return 0;
}

RDMAPMD_EXPORT void rdma_destroy_ep(rdma_cm_id* id) {
  rdma_destroy_qp(id);
  rdma_destroy_srq(id);
  rdma_destroy_id(id);
}
