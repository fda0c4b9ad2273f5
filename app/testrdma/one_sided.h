#pragma once

#include "pattern.h"

namespace testrdma {

// The memory of RDMA writes, reads and atomics at one end, and the checks of --verify.
//
// With --verify, each outstanding WR has a slot of its own for its result. A read must bring the pattern, a
// write is read back, and each QP's fetch-and-adds must count up from 0.
class OneSided {
 public:
  OneSided(const Adapter& adapter, const Pattern& pattern, const Workload& workload);

  // The buffer that the peer's WRs access.
  [[nodiscard]] const Buffer& target() const {
    return opcode_ == IBV_WR_RDMA_READ ? pattern_.buffer() : target_;
  }
  void set_peer(const ConnectionInfo& peer) { peer_ = {peer.address, peer.rkey}; }

  // Turns a send from `offset` in the pattern into this mode's WR.
  void convert(ibv_send_wr& wr, uint32_t qp, uint64_t sequence, uint32_t offset) const;
  [[nodiscard]] bool reads_back() const { return verify_ && opcode_ == IBV_WR_RDMA_WRITE; }
  // Turns a write into the read of the same bytes.
  void convert_to_read_back(ibv_send_wr& wr, uint32_t qp, uint64_t sequence) const;
  [[nodiscard]] bool has_expected_result(uint32_t qp, uint64_t sequence) const;

 private:
  [[nodiscard]] size_t slot_of(uint32_t qp, uint64_t sequence) const {
    return (size_t{qp} * depth_ + sequence % depth_) * size_;
  }

  const Pattern& pattern_;
  const ibv_wr_opcode opcode_;
  const uint32_t size_, depth_;
  const bool verify_;
  const Buffer results_, target_;
  struct {
    uint64_t address;
    uint32_t rkey;
  } peer_{};
};

}  // namespace testrdma
