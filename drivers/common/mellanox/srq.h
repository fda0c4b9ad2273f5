#pragma once

#include "common/mellanox/group.h"
#include "rdmadev/pool_feed.h"

namespace rdmapmd::mellanox {

// Receives complete in any order, so the free entries are a linked list. The card follows it, and one entry
// stays in it as its end. ConnectX names an entry by its index. InfiniHost names it by its offset, and sets
// bit 0 in a link.
class Srq final : public rdmapmd::Srq, public ListNode<Srq>, Subject {
 public:
  Srq(Group& owner, rdmapmd_srq_init& init, uint32_t xrc_domain = 0);

  ~Srq() override;

  Posted post(std::span<const ibv_recv_wr> requests) override;
  Result<> modify(const ibv_srq_attr& attributes, int mask) override;
  Result<ibv_srq_attr> query() override;

  [[nodiscard]] uint32_t number() const override { return static_cast<uint32_t>(number_.start()); }
  [[nodiscard]] bool is_pool_fed() const { return pool_ != nullptr; }
  void refill();

  // Frees the entry that has completed, and gives `wc` its id. `wc` has its length. False if it is not
  // posted.
  template <Family kFamily>
  bool complete(uint32_t place, ibv_wc& wc) {
    const uint32_t index = kFamily == Family::connectx ? place : place >> place_shift_;
    if (!is_posted(index)) [[unlikely]]
      return false;
    wc.wr_id = release(index, kFamily == Family::connectx ? index : place | 1);
    if (!is_pool_fed()) return true;
    wc.wc_flags |= RDMAPMD_WC_MBUF;
    set_mbuf_lengths({&wc, 1});
    return true;
  }
  // For a completion that no one will see.
  void discard(uint32_t place);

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
    struct Slot {
      uint64_t id;
      bool is_posted;
    };
    std::vector<Slot> all;
    bool are_mbufs;
  };

  // Once the card has let go of an XRC SRQ, its completions leave their CQ.
  struct XrcTie {
    ~XrcTie();

    Cq* cq;
    uint32_t number;
  };

  void on_event(EventType event) override;
  [[nodiscard]] uint8_t* entry_at(uint32_t index) const {
    return ring_.data() + size_t{index} * shape_.stride;
  }
  [[nodiscard]] bool is_posted(uint32_t index) const {
    return index < shape_.entries && ids_.all[index].is_posted;
  }
  uint64_t release(uint32_t index, uint32_t link) {
    Ids::Slot& slot = ids_.all[index];
    uint8_t* const last = entry_at(std::exchange(tail_, index));
    ++room_;
    slot.is_posted = false;
    view<Be32>(last) = link;
    return slot.id;
  }
  [[nodiscard]] uint32_t link_to(uint32_t index) const {
    return index << place_shift_ | (place_shift_ != 0 ? 1 : 0);
  }
  void push(const ibv_recv_wr& wr);
  Lease hand_over(const Group& owner, uint32_t xrc_domain);

  Group& group_;
  Adapter& adapter_;
  rte_mempool* pool_;
  Shape shape_;
  uint32_t place_shift_, max_sge_, room_, pd_, head_ = 0, tail_;
  uint16_t posted_ = 0;
  PoolMemory pool_memory_;
  // An XRC SRQ's PD also judges reads and writes, so it cannot be the driver's own.
  std::optional<PhysicalKey> pool_key_;
  Ids ids_;
  Ring ring_;
  Number number_;
  std::unique_ptr<Record> record_;
  XrcTie xrc_;
  Lease lease_;
  EventRouter::Subscription subscription_;
};

}  // namespace rdmapmd::mellanox
