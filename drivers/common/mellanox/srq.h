#pragma once

#include "common/mellanox/group.h"
#include "rdmadev/pool_feed.h"

namespace rdmapmd::mellanox {

// A shared receive queue. Its WQEs complete in any order, so the free ones form a linked list, which the HCA
// follows. One WQE always stays in the list as its tail. A ConnectX identifies a WQE by its index
// (mlx4_ib_free_srq_wqe). InfiniHost uses its offset, and sets bit 0 in a link (mthca_free_srq_wqe).
class Srq final : public rdmapmd::Srq, public ListNode<Srq>, HwEventHandler {
 public:
  Srq(Group& owner, rdmapmd_srq_init& init);
  ~Srq() override;

  Posted post(std::span<const ibv_recv_wr> wrs) override;
  Result<> modify(const ibv_srq_attr& attributes, int mask) override;
  Result<ibv_srq_attr> query() override;

  [[nodiscard]] uint32_t number() const override { return number_; }
  [[nodiscard]] uint32_t table_key() const { return number_; }
  [[nodiscard]] bool is_pool_fed() const { return pool_ != nullptr; }
  // Posts mbufs from the pool to all the free WQEs.
  void refill();

  // Frees a completed WQE, and sets wc.wr_id. wc.byte_len must be set already. Returns false if the WQE is
  // not posted.
  template <bool kByOffset>
  bool complete(uint32_t wqe_id, ibv_wc& wc) {
    const uint32_t index = kByOffset ? wqe_id >> wqe_id_shift_ : wqe_id;
    if (!is_posted(index)) [[unlikely]]
      return false;
    wc.wr_id = free_wqe(index, kByOffset ? wqe_id | 1 : index);
    if (!is_pool_fed()) return true;
    wc.wc_flags |= RDMAPMD_WC_MBUF;
    set_mbuf_lengths({&wc, 1});
    return true;
  }
  // Frees the WQE of a CQE that is removed from its CQ.
  void discard(uint32_t wqe_id);

  Srq* next_in_table = nullptr;

 private:
  // The DMA mappings of a mempool. address_of() converts a virtual address to a DMA address.
  class PoolMemory {
   public:
    PoolMemory(pci::DmaSpace& space, rte_mempool* pool);
    [[nodiscard]] uint64_t address_of(uint64_t memory) const;

   private:
    std::deque<pci::DmaSpace::Mapping> mappings_;
    std::vector<std::pair<uint64_t, uint64_t>> offsets_;  // a virtual address, and the offset from there on
  };

  // The wr_id of each WQE. The destructor frees the mbufs that are still posted, so it must run after
  // the HCA has let go of the SRQ.
  struct WrIds {
    ~WrIds();
    struct Slot {
      uint64_t id;
      bool is_posted;
    };
    std::vector<Slot> all;
    bool are_mbufs;
  };

  // Removes an XRC SRQ's CQEs from its CQ. Its destructor runs after the HwSrq's, when no more can arrive.
  struct XrcCqCleaner {
    ~XrcCqCleaner();

    HwCq* cq = nullptr;
    uint32_t number = 0;
  };

  void on_event(HwEvent event) override;
  [[nodiscard]] uint8_t* wqe_at(uint32_t index) const { return wqes_ + size_t{index} * wq_size_.stride; }
  [[nodiscard]] bool is_posted(uint32_t index) const {
    return index < wq_size_.entries && wr_ids_.all[index].is_posted;
  }
  uint64_t free_wqe(uint32_t index, uint32_t link) {
    WrIds::Slot& slot = wr_ids_.all[index];
    uint8_t* const last = wqe_at(std::exchange(tail_, index));
    ++free_wqes_;
    slot.is_posted = false;
    view<Be32>(last) = link;
    return slot.id;
  }
  void push(const ibv_recv_wr& wr);
  // Pushes WRs for as long as each has exactly one SGE, which is not empty. Returns how many it pushed. With
  // kEndsList a WQE has room for more SGEs, so its scatter list needs an end.
  template <bool kEndsList>
  size_t push_fast_path(std::span<const ibv_recv_wr> wrs);
  std::unique_ptr<HwSrq> make_hw(const rdmapmd_srq_init& init);

  Group& group_;
  Adapter& adapter_;
  rte_mempool* pool_;
  WqSize wq_size_;
  uint32_t wqe_id_shift_, max_sge_, free_wqes_, pd_, head_ = 0, tail_;
  uint16_t wqe_counter_ = 0;
  PoolMemory pool_memory_;
  // The lkey of a pool-fed XRC SRQ. Its PD also authorises remote reads and writes, so it cannot use the
  // driver's PD and lkey.
  std::unique_ptr<Resource> pool_key_;
  WrIds wr_ids_;
  XrcCqCleaner xrc_;
  const std::unique_ptr<HwSrq> hw_;
  const uint32_t number_ = hw_->number();
  uint8_t* const wqes_ = hw_->wqes();
  Be32& doorbell_record_ = hw_->doorbell_record();
  EventRouter::Subscription subscription_;
};

}  // namespace rdmapmd::mellanox
