#pragma once

#include "roce/group.h"
#include "transport/receive_queue.h"

namespace rdmapmd::roce {

// A basic or XRC SRQ. Either the application posts its WRs, or the group refills it from a mempool.
class Srq final : public rdmapmd::Srq, public rdmapmd::ListNode<Srq>, transport::Listener {
 public:
  Srq(Group& owner, const rdmapmd_srq_init& init);
  ~Srq() override;

  Posted post(std::span<const ibv_recv_wr> wrs) override;
  Result<> modify(const ibv_srq_attr& attributes, int mask) override;
  Result<ibv_srq_attr> query() override;

  [[nodiscard]] std::optional<uint32_t> posted() const override { return queue.waiting(); }
  [[nodiscard]] uint32_t number() const override { return number_; }
  // Posts mbufs from the mempool until the SRQ is full.
  void refill();

  transport::ReceiveQueue queue;

 private:
  void on_event(ibv_event_type event) override { events.raise(event); }

  Group& group_;
  rte_mempool* pool_;
  uint32_t max_sge_;
  uint32_t number_ = 0;
};

}  // namespace rdmapmd::roce
