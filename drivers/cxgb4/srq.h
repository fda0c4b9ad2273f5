#pragma once

#include "cxgb4/base/region.h"
#include "cxgb4/group.h"
#include "cxgb4/srq_ring.h"

namespace rdmapmd::cxgb4 {

// How the card fetches the requests of a QP or an SRQ.
inline constexpr uint16_t kWorkBursts = 2 << 7 | 3 << 4;

class Srq final : public rdmapmd::Srq, public ListNode<Srq> {
 public:
  Srq(Group& owner, rdmapmd_srq_init& init);
  ~Srq() override { group_.srq_places -= capacity(); }

  Posted post(std::span<const ibv_recv_wr> requests) override;
  Result<> modify(const ibv_srq_attr& attributes, int mask) override;
  Result<ibv_srq_attr> query() override { return ibv_srq_attr{books_.capacity(), kMostParts, limit_}; }
  [[nodiscard]] uint32_t number() const override { return static_cast<uint32_t>(number_.start()); }

  [[nodiscard]] bool is_pool_fed() const { return pool_ != nullptr; }
  [[nodiscard]] uint32_t capacity() const { return books_.capacity(); }
  // Of the receive with this index in the card's table. None unless it is outstanding.
  [[nodiscard]] std::optional<uint32_t> slot_of(uint32_t index) const {
    return books_.is_outstanding(index - first_index_) ? std::optional(index - first_index_) : std::nullopt;
  }

  // The same, and it is then outstanding no more.
  std::optional<uint32_t> report(uint32_t index) {
    const auto slot = slot_of(index);
    if (slot) books_.report(*slot);
    return slot;
  }
  // Frees a slot that has completed, and returns its id.
  uint64_t release(uint32_t slot) {
    ++released_;
    return books_.release(slot, [this](const ibv_recv_wr& wr) { give(wr); }, [this] { ring_.ring(); });
  }
  // For a completion that no one will see.
  void discard(uint32_t slot);

  // After each poll.
  void tend();
  void check_limit_ahead_of_polls();
  void on_fault();

 private:
  // It outlives the card's hold on the mbufs that it names.
  struct Books : SrqRing {
    ~Books();
    bool has_mbufs;
  };

  void give(const ibv_recv_wr& wr) {
    ring_.push([&](uint8_t* place) { return write_receive(place, wr); });
  }
  void take(const ibv_recv_wr& wr);
  void register_pool(uint32_t pd);
  void refill();
  uint32_t count_unpolled();
  void check_limit(uint32_t unpolled);

  Group& group_;
  rte_mempool* pool_;
  Books books_;
  std::map<uint64_t, Region> pool_regions_;  // by start
  Number number_, queue_, table_;
  uint32_t first_index_;
  EgressRing ring_;
  std::optional<Undo> end_;
  uint32_t limit_ = 0, released_ = 0, taken_when_armed_ = 0;
  bool has_failed_ = false;
};

}  // namespace rdmapmd::cxgb4
