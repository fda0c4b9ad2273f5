#pragma once

#include <deque>
#include <map>

#include "support/frame.h"
#include "transport/queue_pair.h"
#include "wire/frame.h"

namespace rdmapmd::test {

using transport::Time;

// The transport with no DPDK below it: QPs on one SRQ and one CQ, which take and give frames.
class Host final : transport::Listener, Pinned {
 public:
  static constexpr unsigned kAllAccess =
      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

  // Host 0 is 192.0.2.1, and host 1 is 192.0.2.2.
  Host(uint8_t index, uint32_t srq_size);
  ~Host();

  // Zeroed memory with every right. Its address is `iova`, or its real one.
  ibv_sge allocate(uint32_t size, uint64_t iova = 0);
  [[nodiscard]] std::span<uint8_t> bytes(const ibv_sge& sge) const;

  // A QP that is ready to send to the other host.
  transport::QueuePair& connect(uint32_t number, ibv_qp_attr attributes);

  std::vector<Frame> emit(Time now);
  void deliver(const Frame& frame, Time now);
  std::vector<ibv_wc> poll();

  transport::Stats stats;
  transport::Scheduler scheduler;
  transport::ReceiveQueue srq;

 private:
  void on_event(ibv_event_type /*event*/) override {}

  wire::Station self_;
  wire::Route route_;
  transport::CompletionQueue cq_;
  std::map<uint32_t, Bytes> memory_;  // by key
  std::map<uint32_t, transport::QueuePair> qps_;
};

}  // namespace rdmapmd::test
