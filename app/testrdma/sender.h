#pragma once

#include "pattern.h"

namespace testrdma {

// Posts send WRs. One in 16 is signaled, and its wr_id is the TSC time at which it was posted.
class Sender {
 public:
  Sender(const Queues& queues, const Pattern& pattern, const Workload& workload);

  // Sets the XRC SRQ number in the WRs. Call it once the QPs are connected.
  void set_remote_srqn() {
    for (ibv_send_wr& wr : wrs_) wr.qp_type.xrc.remote_srqn = queues_.peer_srq();
  }
  // Posts a burst, round-robin over the QPs, unless enough WRs are outstanding already.
  void stream(uint64_t now);
  // Returns false if the QP's send queue is full.
  bool send_one(uint32_t qp, uint64_t now);
  // Credit-based flow control for stream(): sets the initial credits, and adds more.
  void set_credits(uint32_t messages) { credit_limit_ = messages; }
  void add_credits(uint32_t more) { credit_limit_ += more; }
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
  uint32_t next_qp_ = 0;
  uint32_t offset_ = 0;
  uint64_t sent_ = 0, credit_limit_ = UINT64_MAX;
  std::vector<uint32_t> sequences_;
  std::vector<rdmapmd_qp*> next_qps_;
  std::vector<ibv_sge> sges_;
  std::vector<ibv_send_wr> wrs_;
};

}  // namespace testrdma
