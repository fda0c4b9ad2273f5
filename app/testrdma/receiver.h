#pragma once

#include "pattern.h"

namespace testrdma {

// Checks the messages that arrive, and keeps the SRQ full.
class Receiver {
 public:
  Receiver(const Adapter& adapter, const Queues& queues, const Pattern& pattern, const Workload& workload);

  // Handles a receive completion. Returns false if the message is not the expected one.
  bool accept(const ibv_wc& wc) {
    const bool right =
        wc.byte_len == header_size_ + workload_.size && (!workload_.verify || has_expected_payload(wc));
    recycle(wc);
    ++received_;
    return right;
  }
  // Sets a completion's buffer aside for replenish().
  void recycle(const ibv_wc& wc) {
    if (rte_mbuf* mbuf = rdmapmd_wc_mbuf(&wc))
      mbufs_[consumed_++] = mbuf;
    else
      prepare(workload_.verify ? wc.wr_id : next_offset());
  }
  // Reposts the consumed receive WRs, or frees their mbufs. Call it after each poll.
  void replenish();

  [[nodiscard]] uint64_t received() const { return received_; }

 private:
  bool has_expected_payload(const ibv_wc& wc);
  uint32_t next_offset() { return offset_ = (offset_ + workload_.size) % kArea; }
  void prepare(uint64_t offset) {
    sges_[consumed_].addr = reinterpret_cast<uintptr_t>(buffer_.data() + offset);
    wrs_[consumed_++].wr_id = offset;
  }

  const Queues& queues_;
  const Pattern& pattern_;
  const Workload workload_;
  const uint32_t header_size_;
  Buffer buffer_;
  uint32_t consumed_ = 0;
  uint32_t offset_ = 0;
  uint64_t received_ = 0;
  std::vector<uint32_t> sequences_;
  std::vector<ibv_sge> sges_;
  std::vector<ibv_recv_wr> wrs_;
  std::vector<rte_mbuf*> mbufs_;
};

}  // namespace testrdma
