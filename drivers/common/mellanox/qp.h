#pragma once

#include "common/mellanox/cq.h"
#include "common/mellanox/qp_state_machine.h"
#include "common/mellanox/send_queue.h"
#include "common/mellanox/srq.h"

namespace rdmapmd::mellanox {

// Converts any QP event but last_wqe, which needs more handling.
ibv_event_type to_verbs_event(HwEvent event);

// The verbs QP. While it waits for a next hop's MAC address, it is linked in its group's `resolving_qps`.
class Qp final : public rdmapmd::Qp, public ListNode<Qp>, HwEventHandler {
 public:
  Qp(Group& owner, const rdmapmd_qp_init& init, std::unique_ptr<HwQp> made);
  ~Qp() override;

  Posted post_send(std::span<const ibv_send_wr> wrs, unsigned flags) override;
  Posted post_receive(std::span<const ibv_recv_wr> wrs) override;
  Result<> modify(const ibv_qp_attr& next, int mask) override;
  Result<> refresh(ibv_qp_attr& current) override;
  Result<> attach(const ibv_gid& gid) override;
  void detach(const ibv_gid& gid) override;

  // Retries the transitions and UD sends that wait for a next hop.
  void resume();
  void on_device_failure();
  // Completes the oldest WQE of the RQ, and sets wc.wr_id. Returns false if the RQ is empty.
  bool complete_receive(ibv_wc& wc) {
    if (hw->rq.outstanding() == 0) [[unlikely]]
      return false;
    wc.wr_id = hw->rq.complete();
    return true;
  }
  // Makes one flush completion in software, after the device has failed. Returns false if the QP has no more
  // for this CQ.
  bool flush_one(const Cq& cq, ibv_wc& wc);

  [[nodiscard]] uint32_t table_key() const { return number; }

  Qp* next_in_table = nullptr;
  Srq* const srq;
  const std::unique_ptr<HwQp> hw;
  const std::unique_ptr<SendQueue> sq;

 private:
  void on_event(HwEvent event) override;
  void ring_if_posted();
  void enter_error();
  void reset() noexcept;
  void flush_held_srq_wqe();
  void clean_cqs();

  Group& group_;
  Cq& send_cq_;
  Cq& recv_cq_;
  EventRouter::Subscription subscription_;
  QpStateMachine state_machine_;
  std::map<wire::Address, std::unique_ptr<Resource>> mcast_groups_;
  bool saw_last_wqe_ = false, resetting_ = false;
};

}  // namespace rdmapmd::mellanox
