#pragma once

#include <rte_malloc.h>
#include <rte_mempool.h>

#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "connector.h"
#include "workload.h"

namespace testrdma {

using SharedDevice = std::shared_ptr<rdmapmd_device>;
SharedDevice open_device(const std::string& devargs);
// Gives the cause and the remedy for a port that is not active.
Failure why_inactive(const ibv_port_attr& port);

// An open device, with the group and the PD that all runs use.
struct Adapter {
  explicit Adapter(SharedDevice opened);

  SharedDevice device;
  Owned<rdmapmd_group, rdmapmd_destroy_group> group;
  Owned<rdmapmd_pd, rdmapmd_dealloc_pd> pd;
  rdmapmd_device_info info{.size = sizeof info};
};

// A buffer from rte_malloc, with its MR.
class Buffer {
 public:
  Buffer(const Adapter& adapter, size_t size, unsigned access = IBV_ACCESS_LOCAL_WRITE);

  [[nodiscard]] uint8_t* data() const { return memory_.get(); }
  [[nodiscard]] uint32_t rkey() const { return mr_->rkey; }
  [[nodiscard]] ibv_sge sge(size_t offset, uint32_t size) const {
    return {reinterpret_cast<uintptr_t>(data() + offset), size, lkey_};
  }

 private:
  Owned<uint8_t, rte_free> memory_;
  Owned<ibv_mr, rdmapmd_dereg_mr> mr_;
  uint32_t lkey_;
};

// Takes a QP from RESET through INIT and RTR to RTS.
void bring_up(rdmapmd_qp* qp, ibv_qp_attr attr, ibv_qp_type type = IBV_QPT_RC);

// What the peer's WRs do to this end's memory, as a set of ibv_access_flags.
unsigned remote_access_for(const Workload& workload);
// The size of a receive buffer. It has room for a datagram's GRH, and for a one-byte credit message.
inline uint32_t receive_size_for(const Workload& workload) {
  return std::max(workload.size + (workload.ud ? uint32_t{sizeof(ibv_grh)} : 0), 1U);
}

// One lcore's queues for a workload: many QPs on one SRQ and one CQ.
class Queues {
 public:
  // A QP error flushes every send WR. The CQ is capped all the same, because the first flush errors are
  // enough to report the failure.
  static constexpr uint32_t kMaxSendCqes = 1U << 16;
  static constexpr uint32_t kCreditSlots = 8;  // in each send queue on iWARP
  static constexpr uint32_t kQkey = 0x11111111;

  Queues(const Adapter& adapter, const Workload& workload, bool is_server);

  [[nodiscard]] const ConnectionInfo& connection_info() const { return info_; }
  // Connects the QPs to the peer's. With the CM, the client only sends its connection requests, because the
  // server is told to connect after it, and finish_connecting() does the rest.
  void connect(const ConnectionInfo& peer);
  void finish_connecting() {
    if (connector_) connector_->finish();
  }

  [[nodiscard]] rdmapmd_group* group() const { return group_; }
  [[nodiscard]] rdmapmd_cq* cq() const { return cq_.get(); }
  [[nodiscard]] rdmapmd_srq* srq() const { return srq_.get(); }
  [[nodiscard]] rdmapmd_qp* qp(size_t index) const { return qps_[index].get(); }
  [[nodiscard]] uint32_t index_of(uint32_t qp_number) const { return indexes_.at(qp_number); }
  [[nodiscard]] const ConnectionInfo& peer() const { return peer_; }
  [[nodiscard]] ibv_ah* ah() const { return ah_.get(); }
  [[nodiscard]] uint32_t srq_size() const { return srq_size_; }

 private:
  void create_pool(const Adapter& adapter);
  void create_qps(uint32_t send_queue_size);
  void describe_port(const Adapter& adapter);

  const Workload workload_;
  rdmapmd_group* group_;
  rdmapmd_pd* pd_;
  uint32_t srq_size_;
  ConnectionInfo info_{}, peer_{};
  Owned<ibv_ah, rdmapmd_destroy_ah> ah_;
  Owned<rdmapmd_xrcd, rdmapmd_close_xrcd> xrcd_;
  Owned<rte_mempool, rte_mempool_free> pool_;
  Owned<rdmapmd_cq, rdmapmd_destroy_cq> cq_;
  Owned<rdmapmd_srq, rdmapmd_destroy_srq> srq_;
  std::vector<Owned<rdmapmd_qp, rdmapmd_destroy_qp>> qps_, targets_;
  std::unordered_map<uint32_t, uint32_t> indexes_;
  std::optional<Connector> connector_;
};

}  // namespace testrdma
