#pragma once

#include "roce/device.h"
#include "roce/neighbours.h"
#include "roce/qp_table.h"

namespace rdmapmd::roce {

class Srq;

// The loop that one lcore runs: frames in, timers, frames out.
class Group final : public rdmapmd::Group {
 public:
  Group(Device& owner, uint16_t slot);

  void progress() override;
  void flush() override;
  rdmapmd_wait prepare_wait() override;
  void collect_events() override;

  Made<rdmapmd::Cq> create_cq(rdmapmd_cq_init& init) override;
  Made<rdmapmd::Srq> create_srq(rdmapmd_srq_init& init) override;
  Made<rdmapmd::Qp> create_qp(rdmapmd_qp_init& init) override;

  Device& adapter;
  GroupStats& stats;
  const Clock clock;
  transport::Scheduler scheduler;
  QpTable qps;
  List<Srq> pool_fed_srqs;
  PortLink link;
  Neighbours neighbours;

 private:
  void receive(std::span<rte_mbuf*> mbufs, Time now);
  void deliver(const wire::Packet& packet, rte_mbuf*& mbuf, Time now);
  void drop(const wire::Packet& packet, LinkStat cause);
  void on_other(wire::FrameKind kind, const rte_mbuf& mbuf, Time now);
  void on_arp(const wire::ArpFrame& arp, const rte_mbuf& mbuf, Time now);
  void transmit(uint32_t batches, Time now);

  const uint16_t slot_;
  const wire::Station self_;
  const wire::IcrcKernel& icrc_;
  Activity& activity_;
  Use of_slot_;
  EventSource port_events_;
  bool port_up_;
  Time next_port_check_{};
  transport::Batch batch_;
};

}  // namespace rdmapmd::roce
