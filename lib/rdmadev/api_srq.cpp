// The C API for shared receive queues.
#include <rte_mbuf.h>

#include "rdmadev/boundary.h"

using namespace rdmapmd;

namespace {

Result<> check_pool(rte_mempool* pool) {
  if (pool->private_data_size < sizeof(rte_pktmbuf_pool_private) ||
      rte_pktmbuf_data_room_size(pool) <= RTE_PKTMBUF_HEADROOM)
    return fail(EINVAL, "the pool's mbufs have no room for data: make it with rte_pktmbuf_pool_create");
  return {};
}

Result<> check_init(const Group& group, const rdmapmd_srq_init& init) {
  const ibv_device_attr& limits = group.device.info.attr;
  if (init.pd == nullptr || &static_cast<Pd*>(init.pd)->device != &group.device)
    return fail(EINVAL, "an SRQ needs a PD of its group's device");
  if (init.type == IBV_SRQT_XRC) {
    RDMAPMD_TRY(require_xrc(group.device));
    RDMAPMD_TRY(require_xrcd(group, init.xrcd));
    if (init.cq == nullptr || &static_cast<Cq*>(init.cq)->group != &group)
      return fail(EINVAL, "an XRC SRQ needs a CQ of its poll group");
  }
  if (init.type != IBV_SRQT_BASIC && init.type != IBV_SRQT_XRC)
    return fail(EOPNOTSUPP, "SRQ type {} is not supported", static_cast<int>(init.type));
  // An XRC SRQ may have no receive WRs, since it also supplies the PD for RDMA reads and writes.
  RDMAPMD_TRY(
      require_range("max_wr", init.attr.max_wr, init.type == IBV_SRQT_XRC ? 0 : 1, limits.max_srq_wr));
  RDMAPMD_TRY(require_range("max_sge", init.attr.max_sge, 0, limits.max_srq_sge));
  if (init.pool != nullptr) RDMAPMD_TRY(check_pool(init.pool));
  return require_room(group.device.srqs, limits.max_srq, "SRQs");
}

Result<> check_modify(Srq& srq, const ibv_srq_attr& attr, int mask) {
  const ibv_device_attr& limits = srq.group.device.info.attr;
  if ((mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT)) != 0)
    return fail(EINVAL, "unknown bits in the SRQ mask {:#x}", mask);
  auto next = srq.query();
  RDMAPMD_TRY(next);
  if ((mask & IBV_SRQ_MAX_WR) != 0) {
    if ((limits.device_cap_flags & IBV_DEVICE_SRQ_RESIZE) == 0)
      return fail(EOPNOTSUPP, "this adapter cannot resize an SRQ");
    RDMAPMD_TRY(require_range("max_wr", attr.max_wr, 1, limits.max_srq_wr));
    next->max_wr = attr.max_wr;
  }
  return require_range("srq_limit", (mask & IBV_SRQ_LIMIT) != 0 ? attr.srq_limit : next->srq_limit, 0,
                       next->max_wr);
}

}  // namespace

rdmapmd_srq* rdmapmd_create_srq(rdmapmd_group* handle, rdmapmd_srq_init* init) {
  return handle_of<Srq>([=, group = static_cast<Group*>(handle)]() -> Made<Srq> {
    RDMAPMD_TRY(require("the group", group));
    auto granted = copy_in(init);
    RDMAPMD_TRY(granted);
    RDMAPMD_TRY(check_init(*group, *granted));
    if (granted->type != IBV_SRQT_XRC) std::tie(granted->xrcd, granted->cq) = std::pair(nullptr, nullptr);
    granted->attr.max_wr = std::max(granted->attr.max_wr, 1U);
    auto srq = group->create_srq(*granted);
    if (srq) init->attr = granted->attr;
    return srq;
  });
}

int rdmapmd_destroy_srq(rdmapmd_srq* handle) {
  return status_of([srq = static_cast<Srq*>(handle)]() -> Result<> {
    RDMAPMD_TRY(require("the SRQ", srq));
    RDMAPMD_TRY(require_unused(srq->users, "SRQ", "QPs"));
    delete srq;
    return {};
  });
}

int rdmapmd_get_srq_num(rdmapmd_srq* handle, uint32_t* number) {
  return status_of([=, srq = static_cast<Srq*>(handle)]() -> Result<> {
    RDMAPMD_TRY(require("the SRQ or number", srq, number));
    if (srq->type != IBV_SRQT_XRC) return fail(EOPNOTSUPP, "only an XRC SRQ has a number");
    *number = srq->number();
    return {};
  });
}

int rdmapmd_modify_srq(rdmapmd_srq* handle, const ibv_srq_attr* attr, int mask) {
  return status_of([=, srq = static_cast<Srq*>(handle)]() -> Result<> {
    RDMAPMD_TRY(require("the SRQ or attr", srq, attr));
    RDMAPMD_TRY(check_modify(*srq, *attr, mask));
    return srq->modify(*attr, mask);
  });
}

int rdmapmd_query_srq(rdmapmd_srq* handle, ibv_srq_attr* attr) {
  return status_of([=, srq = static_cast<Srq*>(handle)]() -> Result<> {
    RDMAPMD_TRY(require("the SRQ or attr", srq, attr));
    return srq->query().map([=](const ibv_srq_attr& found) { *attr = found; });
  });
}

uint16_t rdmapmd_post_srq_recv(rdmapmd_srq* srq, const ibv_recv_wr* wrs, uint16_t count) {
  auto& own = *static_cast<Srq*>(srq);
  return count_of(own.post({wrs, count}), own, wrs, count);
}
