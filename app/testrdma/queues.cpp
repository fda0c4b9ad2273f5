#include "queues.h"

#include <fcntl.h>
#include <rte_mbuf.h>

#include <algorithm>

namespace testrdma {
namespace {

ibv_qp_type type_of(const Workload& workload) {
  if (workload.unreliable()) return workload.uc ? IBV_QPT_UC : IBV_QPT_UD;
  return workload.xrc ? IBV_QPT_XRC_SEND : IBV_QPT_RC;
}

}  // namespace

SharedDevice open_device(const std::string& devargs) {
  SharedDevice device{check(rdmapmd_open(devargs.c_str())), rdmapmd_close};
  ibv_port_attr port{};
  check(rdmapmd_query_port(device.get(), 1, &port));
  if (port.link_layer != IBV_LINK_LAYER_INFINIBAND || port.state == IBV_PORT_ACTIVE) return device;
  throw why_inactive(port);
}

Failure why_inactive(const ibv_port_attr& port) {
  if (port.state == IBV_PORT_DOWN) return Failure("the port is down, since it has no link: check its cable");
  return Failure(
      "the port is not active, since no subnet manager has configured it: run opensm on another host");
}

Adapter::Adapter(SharedDevice opened)
    : device(std::move(opened)),
      group(check(rdmapmd_create_group(device.get()))),
      pd(check(rdmapmd_alloc_pd(device.get()))) {
  check(rdmapmd_query_device(device.get(), &info));
}

Buffer::Buffer(const Adapter& adapter, size_t size, unsigned access)
    : memory_(static_cast<uint8_t*>(rte_zmalloc_socket("testrdma", size, 4096, adapter.info.socket_id))) {
  if (!memory_)
    throw Failure("no memory for {} MiB of buffers: give EAL more with -m or hugepages, or lower --size",
                  (size >> 20) + 1);
  mr_.reset(check(rdmapmd_reg_mr(adapter.pd.get(), data(), size, access)));
  lkey_ = mr_->lkey;
}

void bring_up(rdmapmd_qp* qp, ibv_qp_attr attr, ibv_qp_type type) {
  const auto step = [&](ibv_qp_state state, int ud, int connected, int reliable) {
    attr.qp_state = state;
    const int mask = type == IBV_QPT_UD ? ud : type == IBV_QPT_UC ? connected : connected | reliable;
    check(rdmapmd_modify_qp(qp, &attr, IBV_QP_STATE | mask));
  };
  constexpr int kPort = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
  step(IBV_QPS_INIT, kPort | IBV_QP_QKEY, kPort | IBV_QP_ACCESS_FLAGS, 0);
  step(IBV_QPS_RTR, 0, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  step(IBV_QPS_RTS, IBV_QP_SQ_PSN, IBV_QP_SQ_PSN,
       IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

unsigned remote_access_for(const Workload& workload) {
  if (workload.mode == "atomic") return IBV_ACCESS_REMOTE_ATOMIC;
  if (workload.mode == "read") return IBV_ACCESS_REMOTE_READ;
  if (workload.mode != "write") return 0;
  return workload.verify ? IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ
                         : unsigned{IBV_ACCESS_REMOTE_WRITE};
}

Queues::Queues(const Adapter& adapter, const Workload& workload, bool is_server)
    : workload_(workload),
      group_(adapter.group.get()),
      pd_(adapter.pd.get()),
      srq_size_(workload.receives()) {
  const bool iwarp = adapter.info.transport == IBV_TRANSPORT_IWARP;
  describe_port(adapter);
  if (workload.mempool) create_pool(adapter);
  if (workload.xrc) xrcd_.reset(check(rdmapmd_open_xrcd(adapter.device.get(), -1, O_CREAT)));
  const uint32_t wrs_per_message = workload.mode == "write" && workload.verify ? 2 : 1;
  const uint32_t send_queue_size = workload.send_depth() * wrs_per_message + (iwarp ? kCreditSlots : 0);
  const auto send_cqes = std::min<uint64_t>(uint64_t{workload.qps} * send_queue_size, kMaxSendCqes);
  rdmapmd_cq_init cq{.size = sizeof cq, .entries = srq_size_ + static_cast<uint32_t>(send_cqes)};
  cq_.reset(check(rdmapmd_create_cq(group_, &cq)));
  rdmapmd_srq_init srq{.size = sizeof srq,
                       .pd = pd_,
                       .type = xrcd_ ? IBV_SRQT_XRC : IBV_SRQT_BASIC,
                       .attr = {.max_wr = srq_size_, .max_sge = 1},
                       .pool = pool_.get(),
                       .xrcd = xrcd_.get(),
                       .cq = cq_.get()};
  srq_.reset(check(rdmapmd_create_srq(group_, &srq)));
  if (xrcd_) check(rdmapmd_get_srq_num(srq_.get(), &info_.srq));
  create_qps(send_queue_size);

  if (!iwarp && !workload.cm) return;
  std::vector<rdmapmd_qp*> all;
  for (const auto& each : qps_) all.push_back(each.get());
  connector_.emplace(group_, std::move(all), iwarp ? 0 : workload.timeout);
  if (is_server) info_.port = connector_->listen(info_);
}

void Queues::describe_port(const Adapter& adapter) {
  ibv_port_attr port{};
  ibv_gid_entry gid{};
  check(rdmapmd_query_port(adapter.device.get(), 1, &port));
  check(rdmapmd_query_gid(adapter.device.get(), 1, 0, &gid));
  info_.gid = std::to_array(gid.gid.raw);
  if (port.link_layer == IBV_LINK_LAYER_INFINIBAND) info_.lid = port.lid;
  info_.mtu = port.active_mtu;
  info_.psn = arc4random_uniform(1U << 24);
  const ibv_device_attr& limits = adapter.info.attr;
  if ((remote_access_for(workload_) & ~unsigned{IBV_ACCESS_REMOTE_WRITE}) != 0)
    info_.rd_atomic = static_cast<uint8_t>(std::min(
        {limits.max_qp_rd_atom, limits.max_qp_init_rd_atom, static_cast<int>(workload_.send_depth()), 128}));
  if (workload_.mode == "atomic" && limits.atomic_cap == IBV_ATOMIC_NONE)
    throw Failure("the adapter has no atomics: give another --mode");
  if (workload_.size > port.max_msg_sz)
    throw Failure("size is {}, and the adapter's messages have {} bytes at most: lower it", workload_.size,
                  port.max_msg_sz);
}

void Queues::create_qps(uint32_t send_queue_size) {
  for (uint32_t i = 0; i < workload_.qps; ++i) {
    rdmapmd_qp_init qp{.size = sizeof qp,
                       .pd = pd_,
                       .type = type_of(workload_),
                       .send_cq = cq_.get(),
                       .recv_cq = cq_.get(),
                       .srq = srq_.get(),
                       .cap = {.max_send_wr = send_queue_size, .max_send_sge = 1}};
    qps_.emplace_back(check(rdmapmd_create_qp(group_, &qp)));
    info_.qps.push_back(rdmapmd_qp_num(qps_.back().get()));
    if (xrcd_) {
      rdmapmd_qp_init target{.size = sizeof target, .type = IBV_QPT_XRC_RECV, .xrcd = xrcd_.get()};
      info_.targets.push_back(
          rdmapmd_qp_num(targets_.emplace_back(check(rdmapmd_create_qp(group_, &target))).get()));
    }
    indexes_[(xrcd_ ? info_.targets : info_.qps).back()] = i;
  }
}

void Queues::create_pool(const Adapter& adapter) {
  const unsigned cache = srq_size_ >= 256 ? 128 : 0;
  const auto room = static_cast<uint16_t>(RTE_PKTMBUF_HEADROOM + receive_size_for(workload_));
  pool_.reset(rte_pktmbuf_pool_create(fmt::format("srq{}", fmt::ptr(this)).c_str(), srq_size_ + 2 * cache,
                                      cache, 0, room, adapter.info.socket_id));
  if (!pool_)
    throw Failure("no memory for the SRQ's mempool: give EAL more with -m or hugepages, or lower --srq-size");
}

void Queues::connect(const ConnectionInfo& peer) {
  if (peer.qps.size() != qps_.size() || peer.targets.size() != targets_.size())
    throw Failure("the peer has {} QPs, not {}", peer.qps.size(), qps_.size());
  peer_ = peer;
  peer_.mtu = std::min(info_.mtu, peer.mtu);
  peer_.rd_atomic = std::min(info_.rd_atomic, peer.rd_atomic);
  if (connector_) return peer.port != 0 ? connector_->connect(peer_) : connector_->accept(peer_);
  ibv_qp_attr attr{.path_mtu = static_cast<ibv_mtu>(peer_.mtu),
                   .qkey = kQkey,
                   .rq_psn = peer.psn,
                   .sq_psn = info_.psn,
                   .qp_access_flags = remote_access_for(workload_),
                   .ah_attr = {.grh = {.dgid = std::bit_cast<ibv_gid>(peer.gid), .hop_limit = 64},
                               .dlid = peer.lid,
                               .is_global = peer.lid == 0,
                               .port_num = 1},
                   .max_rd_atomic = peer_.rd_atomic,
                   .max_dest_rd_atomic = peer_.rd_atomic,
                   .min_rnr_timer = 1,
                   .port_num = 1,
                   .timeout = static_cast<uint8_t>(workload_.timeout),
                   .retry_cnt = 7,
                   .rnr_retry = 7};
  if (const uint32_t mtu = 128U << peer_.mtu; workload_.ud && workload_.size > mtu)
    throw Failure("size is {}, and a datagram holds one MTU, which is {}: lower it", workload_.size, mtu);
  if (workload_.ud) ah_.reset(check(rdmapmd_create_ah(pd_, &attr.ah_attr)));
  const auto connect_qp = [&](rdmapmd_qp* own, uint32_t peer_qp) {
    attr.dest_qp_num = peer_qp;
    bring_up(own, attr, type_of(workload_));
  };
  for (size_t i = 0; i < qps_.size(); ++i) connect_qp(qp(i), (xrcd_ ? peer.targets : peer.qps)[i]);
  for (size_t i = 0; i < targets_.size(); ++i) connect_qp(targets_[i].get(), peer.qps[i]);
}

}  // namespace testrdma
