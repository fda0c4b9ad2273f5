#pragma once

#include "pattern.h"

namespace testrdma {

// Posts messages. One in 16 is signaled, and its wr_id is the time at which it was posted.
class Sender {
 public:
  Sender(const Queues& queues, const Pattern& pattern, const Workload& workload);

  // Once the queues are connected.
  void aim() {
    for (ibv_send_wr& wr : requests_) wr.qp_type.xrc.remote_srqn = queues_.peer_srq();
  }
  // Posts a burst, in which the QPs take turns, unless enough is on its way.
  void stream(uint64_t now);
  // False if the QP's queue is full.
  bool send_one(uint32_t qp, uint64_t now);
  // For a stream.
  void limit_to(uint32_t messages) { allowed_ = messages; }
  void allow(uint32_t more) { allowed_ += more; }
  void on_completion() { --signaled_; }

  [[nodiscard]] uint64_t sent() const { return sent_; }

 private:
  uint32_t post(uint32_t qp, uint32_t count, unsigned flags, uint64_t now);

  const Queues& queues_;
  const Buffer& buffer_;
  const Workload workload_;
  const uint32_t signal_mask_;
  const uint32_t max_signaled_;
  uint32_t signaled_ = 0;
  uint32_t turn_ = 0;
  uint32_t offset_ = 0;
  uint64_t sent_ = 0, allowed_ = UINT64_MAX;
  std::vector<uint32_t> sequences_;
  std::vector<rdmapmd_qp*> next_qps_;
  std::vector<ibv_sge> sges_;
  std::vector<ibv_send_wr> requests_;
};

}  // namespace testrdma
