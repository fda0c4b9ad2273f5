#pragma once

#include "cxgb4/base/tpt.h"
#include "cxgb4/group.h"
#include "cxgb4/srq_ring.h"

namespace rdmapmd::cxgb4 {

// The minimum and maximum fetch burst (FBMIN and FBMAX) of an SQ, RQ or SRQ, as in Linux's create_qp.
inline constexpr uint16_t kWqFetchBursts = 2 << 7 | 3 << 4;

// An SRQ. The driver raises its limit event, because the card does not.
class Srq final : public rdmapmd::Srq, public ListNode<Srq> {
 public:
  Srq(Group& owner, rdmapmd_srq_init& init);
  ~Srq() override { group_.srq_capacity -= capacity(); }

  Posted post(std::span<const ibv_recv_wr> wrs) override;
  Result<> modify(const ibv_srq_attr& attributes, int mask) override;
  Result<ibv_srq_attr> query() override { return ibv_srq_attr{slots_.capacity(), kMaxSges, limit_}; }
  [[nodiscard]] uint32_t number() const override { return static_cast<uint32_t>(number_.start()); }

  [[nodiscard]] bool is_pool_fed() const { return pool_ != nullptr; }
  [[nodiscard]] uint32_t capacity() const { return slots_.capacity(); }
  // The slot of the receive with this RQT index, or nothing if that receive is not outstanding.
  [[nodiscard]] std::optional<uint32_t> slot_of(uint32_t index) const {
    return slots_.is_outstanding(index - rqt_base_) ? std::optional(index - rqt_base_) : std::nullopt;
  }

  // Like slot_of(), and also marks the receive as completed.
  std::optional<uint32_t> report(uint32_t index) {
    const auto slot = slot_of(index);
    if (slot) slots_.report(*slot);
    return slot;
  }
  // Frees a completed slot, and returns its wr_id.
  uint64_t release(uint32_t slot) {
    ++released_;
    return slots_.release(slot, [this](const ibv_recv_wr& wr) { write_wqe(wr); }, [this] { ring_.ring(); });
  }
  // Frees the slot of a completion that will never be polled.
  void discard(uint32_t slot);

  // Checks the limit, and refills the SRQ from its mempool.
  void after_poll();
  // Checks the limit, counting also the completions that have not been polled.
  void check_limit_ahead_of_polls();
  void on_error();

 private:
  // Returns the mbufs of a pool-fed SRQ when it is destroyed. That is after `free_`, so the card no longer
  // uses them.
  struct OwningRing : SrqRing {
    ~OwningRing();
    bool has_mbufs;
  };

  void write_wqe(const ibv_recv_wr& wr) {
    ring_.push([&](uint8_t* wqe) { return write_recv_wqe(wqe, wr); });
  }
  void post_one(const ibv_recv_wr& wr);
  void register_pool(uint32_t pd);
  void refill();
  uint32_t count_unpolled();
  void check_limit(uint32_t unpolled);

  Group& group_;
  rte_mempool* pool_;
  OwningRing slots_;
  std::map<uint64_t, Stag> pool_stags_;  // by start address
  Allocation number_, qid_, rqt_;
  uint32_t rqt_base_;
  EgressRing ring_;
  std::optional<Undo> free_;
  uint32_t limit_ = 0, released_ = 0, taken_when_armed_ = 0;
  bool has_failed_ = false;
};

}  // namespace rdmapmd::cxgb4
