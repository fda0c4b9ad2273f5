#pragma once

#include <functional>

#include "roce/device.h"
#include "roce/mad_sender.h"
#include "roce/qp_table.h"
#include "roce/xrc/targets.h"

namespace rdmapmd::roce {

class Srq;

// The loop that one lcore runs: packets in, timers, packets out.
class Group final : public rdmapmd::Group {
 public:
  Group(Device& owner, uint16_t own_slot, const std::function<std::unique_ptr<Link>(Group&)>& make_link);

  void progress() override;
  void flush() override;
  rdmapmd_wait prepare_wait() override;
  void wake() override { link->wake(); }
  void collect_events() override;
  size_t input(std::span<rte_mbuf*> mbufs) override;
  size_t output(std::span<rte_mbuf*> mbufs) override;
  Result<> set_resolver(Resolver resolver) override { return link->set_resolver(resolver, clock.now()); }
  Result<> set_tap(Tap next) override;

  Made<rdmapmd::Cq> create_cq(rdmapmd_cq_init& init) override;
  Made<rdmapmd::Srq> create_srq(rdmapmd_srq_init& init) override;
  Made<rdmapmd::Qp> create_qp(rdmapmd_qp_init& init) override;
  Made<rdmapmd::Qp> open_qp(const rdmapmd_qp_init& init, uint32_t number) override;
  Made<rdmapmd::Cm> create_cm(const rdmapmd_cm_init& init) override;

  [[nodiscard]] bool in_call() const { return activity_.in_call(); }

  // For the link. The packet is for this group's slot, or names an SRQ whose group is gone.
  // `is_from_peer` judges a connected QP's path.
  template <class IsFromPeer>
  void deliver(const wire::Packet& packet, Time now, IsFromPeer is_from_peer);
  void deliver_to_members(const wire::Packet& packet, Time now);
  void drop(const wire::Packet& packet, LinkStat cause);

  Result<> join(const wire::Address& address, Qp& qp);
  void leave(const wire::Address& address, Qp& qp);

  Device& adapter;
  GroupStats& stats;
  const Clock clock;
  const uint16_t slot;
  Tap tap{};
  transport::Scheduler scheduler;
  QpTable qps;
  List<Srq> pool_fed_srqs;
  const std::unique_ptr<Link> link;
  MadSender mad_sender{*this};
  Qp1 qp1;
  XrcTargets targets;

 private:
  void check_removal() {
    if (removed_.load(std::memory_order_relaxed) && !failed_) [[unlikely]]
      on_removal();
  }
  void on_removal();
  void deliver_without_qp(const wire::Packet& packet);
  void transmit(uint32_t batches, Time now);

  Activity& activity_;
  const std::atomic<bool>& removed_ = adapter.medium->removed();
  Use of_slot_;
  EventSource port_events_;
  bool port_up_;
  bool failed_ = false;
  Time next_port_check_{};
  std::map<wire::Address, std::vector<Qp*>> members_;
  transport::Batch batch_;
};

}  // namespace rdmapmd::roce
