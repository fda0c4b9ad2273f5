#pragma once

#include "common/mellanox/cq.h"
#include "common/mellanox/qp_states.h"
#include "common/mellanox/send_queue.h"
#include "common/mellanox/srq.h"

namespace rdmapmd::mellanox {

// Of all the events of a QP but the last WQE.
ibv_event_type verbs_event_of(EventType event);

// While it waits for a neighbour it is in its group's `waiting`.
class Qp final : public rdmapmd::Qp, public ListNode<Qp>, Subject {
 public:
  static Made<rdmapmd::Qp> create(Group& group, rdmapmd_qp_init& init);
  Qp(Group& owner, const rdmapmd_qp_init& init, Shape send, std::unique_ptr<Number> index);
  ~Qp() override;

  Posted post_send(std::span<const ibv_send_wr> requests, unsigned flags) override;
  Posted post_receive(std::span<const ibv_recv_wr> requests) override;
  Result<> modify(const ibv_qp_attr& next, int mask) override;
  Result<> refresh(ibv_qp_attr& current) override;
  Result<> attach(const ibv_gid& gid) override;
  void detach(const ibv_gid& gid) override;

  void resume();
  void on_device_failure();
  // Gives `wc` the id of its oldest receive. False if it has none.
  bool complete_receive(ibv_wc& wc) {
    if (card->receives.waiting() == 0) [[unlikely]]
      return false;
    wc.wr_id = card->receives.complete();
    return true;
  }
  // In place of a card that has failed. False if nothing is left for this CQ.
  bool flush_one(const Cq& cq, ibv_wc& wc);

  Srq* const srq;

 private:
  std::unique_ptr<Number> index_;

 public:
  const std::unique_ptr<QueuePair> card;
  const std::unique_ptr<SendQueue> sends;

 private:
  void on_event(EventType event) override;
  void ring_if_due();
  void enter_error();
  void reset() noexcept;
  void recover_held_receive();
  void remove_completions();

  Group& group_;
  Cq& send_cq_;
  Cq& receive_cq_;
  EventRouter::Subscription subscription_;
  QpStates states_;
  std::map<wire::Address, Steering::Member> memberships_;
  bool saw_last_wqe_ = false, resetting_ = false;
};

// Finds the QP that a completion names, or null. It stays in registers, where any store to a completion might
// change the group's members.
inline auto qp_finder(const Group& group) {
  return [qps = group.qps_by_index.data(), mask = group.qps_by_index.size() - 1](uint32_t number) {
    Qp* const qp = qps[number & mask];
    return qp != nullptr && qp->number == number ? qp : nullptr;
  };
}

}  // namespace rdmapmd::mellanox
