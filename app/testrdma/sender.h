#pragma once

#include "one_sided.h"

namespace testrdma {

// Posts send WRs, of which at least one in 16 is signaled.
class Sender {
 public:
  // `one_sided` is null if the WRs are sends.
  Sender(const Queues& queues, const Pattern& pattern, const OneSided* one_sided, const Workload& workload);

  // Call it once the QPs are connected. `iterations` is the number of messages for each QP, or 0 for no
  // limit.
  void start(uint32_t iterations);
  // Sends no more, except what it takes to learn that all one-sided WRs are complete.
  void stop();
  void abandon() { unposted_ = 0; }
  // Posts a burst, round-robin over the QPs, unless enough WRs are outstanding already.
  void stream(uint64_t now);
  // Returns false if the QP's send queue is full.
  bool send_one(uint32_t qp);
  // Credit-based flow control for stream(): sets the initial credits, and adds more.
  void set_credits(uint32_t messages) { credit_limit_ = messages; }
  void add_credits(uint32_t more) { credit_limit_ += more; }
  // Returns false if --verify finds a wrong result.
  bool on_completion(const ibv_wc& wc);
  static uint64_t ticks_since_post(const ibv_wc& wc, uint64_t now);

  [[nodiscard]] bool has_work() const { return unposted_ != 0; }
  [[nodiscard]] bool awaits_completions() const { return signaled_ != 0; }
  [[nodiscard]] uint64_t sent() const { return sent_; }
  [[nodiscard]] uint64_t completed() const { return completed_; }

 private:
  // One QP's messages: how many are posted and complete, and how many it sends in all.
  struct Counts {
    uint64_t posted, completed, limit;
  };

  uint32_t post(uint32_t qp, uint32_t count, unsigned flags, uint64_t now);
  void adapt(uint32_t qp, uint64_t first, uint32_t count);
  void post_wrs(uint32_t qp, uint32_t count, unsigned flags);

  const Queues& queues_;
  const Buffer& buffer_;
  const OneSided* one_sided_;
  const Workload workload_;
  const uint32_t depth_;
  const uint32_t signal_mask_;
  const uint32_t max_signaled_;
  const bool plain_;  // whether the WRs are RC or XRC sends
  uint32_t signaled_ = 0;
  uint32_t next_qp_ = 0;
  uint32_t offset_ = 0;
  uint64_t unposted_ = 0, sent_ = 0, completed_ = 0, credit_limit_ = UINT64_MAX;
  std::vector<Counts> counts_;
  std::vector<rdmapmd_qp*> next_qps_;
  std::vector<ibv_sge> sges_;
  std::vector<ibv_send_wr> wrs_;
};

}  // namespace testrdma
