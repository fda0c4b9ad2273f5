#pragma once

#include "pattern.h"

namespace testrdma {

// Checks the messages that arrive, and keeps the SRQ full.
class Receiver {
 public:
  Receiver(const Adapter& adapter, const Queues& queues, const Pattern& pattern, const Workload& workload);

  // Takes a receive's completion. False if the message is not the one that was due.
  bool accept(const ibv_wc& wc) {
    const bool right = wc.byte_len == workload_.size && (!workload_.verify || has_due_payload(wc));
    recycle(wc);
    ++received_;
    return right;
  }
  void recycle(const ibv_wc& wc) {
    if (rte_mbuf* mbuf = rdmapmd_wc_mbuf(&wc))
      mbufs_[spent_++] = mbuf;
    else
      prepare(workload_.verify ? wc.wr_id : next_offset());
  }
  // After each poll.
  void replenish();

  [[nodiscard]] uint64_t received() const { return received_; }

 private:
  bool has_due_payload(const ibv_wc& wc);
  uint32_t next_offset() { return offset_ = (offset_ + workload_.size) % kArea; }
  void prepare(uint64_t offset) {
    sges_[spent_].addr = reinterpret_cast<uintptr_t>(buffer_.data() + offset);
    requests_[spent_++].wr_id = offset;
  }

  const Queues& queues_;
  const Pattern& pattern_;
  const Workload workload_;
  Buffer buffer_;
  uint32_t spent_ = 0;
  uint32_t offset_ = 0;
  uint64_t received_ = 0;
  std::vector<uint32_t> sequences_;
  std::vector<ibv_sge> sges_;
  std::vector<ibv_recv_wr> requests_;
  std::vector<rte_mbuf*> mbufs_;
};

}  // namespace testrdma
