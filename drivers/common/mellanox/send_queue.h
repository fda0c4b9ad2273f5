#pragma once

#include "common/mellanox/group.h"
#include "common/mellanox/memory.h"
#include "common/mellanox/send_wr.h"

namespace rdmapmd::mellanox {

// The posting side of a QP's SQ. This class checks each WR, and a family's class writes it as a WQE.
class SendQueue : public ListNode<SendQueue> {
 public:
  virtual ~SendQueue() = default;

  Posted post(std::span<const ibv_send_wr> wrs, bool all_or_none);
  // Rings one doorbell for all the posted WQEs. A QP whose move to RTS is deferred gets it later.
  void ring_doorbell() {
    unlink();
    if (qp_.state() >= QpState::rts) [[likely]]
      write_doorbell();
  }
  // Completes the WQEs up to `index`, and sets wc.wr_id. Returns false if that WQE is not outstanding.
  bool complete(uint32_t index, ibv_wc& wc) {
    const uint64_t id = wr_ids_[ring_.slot(index)];
    if (!ring_.complete(index)) return false;
    wc.wr_id = id;
    return true;
  }
  [[nodiscard]] bool is_empty() const { return ring_.head == ring_.tail; }

  // A UD WQE whose next hop is unresolved is held back, so that the HCA stops before it.
  [[nodiscard]] bool holds_datagrams() const { return held_ != 0; }
  virtual void release_datagrams(bool /*even_if_unresolved*/) {}
  // Drops the state that a QP reset makes stale.
  virtual void clear() { unlink(); }

 protected:
  SendQueue(Group& group, HwQp& qp, const rdmapmd_qp_init& init);

  // Writes the WQE of any WR, which has been checked.
  virtual void write_wqe(const ibv_send_wr& wr) = 0;
  // For a connected QP: checks and writes WRs until one is not valid for the fast path. Returns how many it
  // wrote.
  virtual size_t write_fast_path(std::span<const ibv_send_wr> wrs) = 0;
  virtual void write_doorbell() = 0;

  // The fast path takes a send or an RDMA write with one SGE. Such a WR is valid if it is within
  // max_length().
  static bool is_fast_path(const ibv_send_wr& wr) {
    static_assert((kSends | kWrites) == 0xf && IBV_WR_SEND == 2);
    return static_cast<uint32_t>(wr.opcode) <= IBV_WR_SEND_WITH_IMM && wr.num_sge == 1;
  }
  [[nodiscard]] uint32_t max_length(bool inlined) const { return inlined ? max_inline_ : max_length_; }

  Group& group_;
  HwQp& qp_;
  SendRing& ring_;
  const bool is_ud_;
  const unsigned forced_flags_;
  uint32_t held_ = 0;
  std::vector<uint64_t> wr_ids_;
  const rdmapmd_pd* pd_;

 private:
  [[nodiscard]] int check(const ibv_send_wr& wr) const;
  [[nodiscard]] int check_extra(const ibv_send_wr& wr, uint64_t length) const;

  // Masks with a bit for each ibv_wr_opcode: what the device supports, what this QP's type allows, and what
  // needs check_extra().
  uint32_t device_opcodes_, qp_opcodes_, extra_check_opcodes_;
  uint32_t max_sge_, max_length_, max_inline_;
};

}  // namespace rdmapmd::mellanox
