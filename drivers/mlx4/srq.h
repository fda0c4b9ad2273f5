#pragma once

#include "mlx4/base/work_rings.h"
#include "mlx4/group.h"

namespace rdmapmd::mlx4 {

// Receives complete in any order, so the free entries are a linked list. The card follows it, and one entry
// stays in it as its end.
class Srq final : public rdmapmd::Srq, public Link<Srq>, Subject {
 public:
  Srq(Group& owner, rdmapmd_srq_init& init);

  Posted post(std::span<const ibv_recv_wr> requests) override;
  Result<> modify(const ibv_srq_attr& attributes, int mask) override;
  Result<ibv_srq_attr> query() override;

  [[nodiscard]] uint32_t number() const override { return static_cast<uint32_t>(number_.start()); }
  [[nodiscard]] bool is_pool_fed() const { return pool_ != nullptr; }
  void refill();

  // Frees an entry that has completed, and returns its id.
  uint64_t release(uint16_t index) {
    link_at(std::exchange(tail_, index)).next = index;
    ++room_;
    return std::exchange(ids_.all[index], 0);
  }
  // For a completion that no one will see.
  void discard(uint16_t index);

 private:
  // A pool's memory, as the card knows it.
  class PoolMemory {
   public:
    PoolMemory(pci::DmaSpace& space, rte_mempool* pool);
    [[nodiscard]] uint64_t address_of(uint64_t memory) const;

   private:
    std::deque<pci::DmaSpace::Mapping> mappings_;
    std::vector<std::pair<uint64_t, uint64_t>> shifts_;  // from each start on, what to add
  };

  // It outlives the card's hold on the mbufs that it names.
  struct Ids {
    ~Ids();
    std::vector<uint64_t> all;
    bool are_mbufs;
  };

  // Once the card has let go of an XRC SRQ, its completions leave their CQ.
  struct XrcTie {
    ~XrcTie();

    Cq* cq;
    uint32_t number;
  };

  void on_event(EventType event) override;
  [[nodiscard]] uint8_t* entry_at(uint16_t index) const {
    return ring_.data() + size_t{index} * shape_.stride;
  }
  [[nodiscard]] SrqLink& link_at(uint16_t index) const { return view<SrqLink>(entry_at(index)); }
  void push(const ibv_recv_wr& wr);
  Lease hand_over(const rdmapmd_srq_init& init);

  Adapter& adapter_;
  rte_mempool* pool_;
  Shape shape_;
  uint32_t max_sge_, room_;
  uint16_t head_ = 0, tail_, posted_ = 0;
  PoolMemory pool_memory_;
  // An XRC SRQ's PD also judges reads and writes, so it cannot be the driver's own.
  std::optional<PhysicalKey> pool_key_;
  Ids ids_;
  Ring ring_;
  DoorbellRecord record_;
  Number number_;
  XrcTie xrc_;
  Lease lease_;
  EventRouter::Subscription subscription_;
};

}  // namespace rdmapmd::mlx4
