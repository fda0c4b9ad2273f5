#pragma once

#include "roce/ethernet_router.h"
#include "roce/link.h"
#include "roce/port/cm_steering.h"
#include "roce/port/forwarder.h"
#include "roce/port/medium.h"
#include "roce/port/rx_interrupts.h"
#include "roce/port/rx_queue.h"
#include "roce/port/tx_queue.h"
#include "roce/qp_table.h"

namespace rdmapmd::roce {

// One poll group's link on a DPDK port. It parses each received frame, and passes it to the group's Demux, to
// the EthernetRouter if it is ARP or neighbour discovery, or to the Forwarder if it is for another group.
class PortLink final : public Link {
 public:
  PortLink(PortMedium& medium, GroupContext& context);
  // Joined processes must learn of a removal even if the owner closes its device without another poll.
  ~PortLink() override {
    if (medium_.removed()) PortLink::on_removal();
  }

  Router& router() override { return router_; }
  cm::PortSpace& port_space() override { return cm_steering_; }

  void poll(Demux& demux, Time now) override;
  bool can_send(Time now) override { return tx_queue_.can_send(now); }
  void send(std::span<const wire::TxPacket> packets, Time now) override { tx_queue_.send(packets, now); }
  size_t input(Demux& demux, std::span<rte_mbuf*> mbufs, Time now) override;
  size_t output(std::span<rte_mbuf*> mbufs) override { return app_owned_ ? tx_queue_.dequeue(mbufs) : 0; }

  Wait prepare_wait(Time now) override;
  void wake() override {
    if (const Waker* waker = medium_.port->waker(slot_)) waker->wake();
  }
  void on_removal() override {
    if (medium_.joined) medium_.joined->set_removed();
  }

 private:
  void poll_port(Demux& demux, Time now);
  void poll_unowned_queue(Demux& demux, Time now);
  [[nodiscard]] bool is_armed() const { return interrupts_ && interrupts_->armed(); }
  void receive(Demux& demux, RxQueue::Burst mbufs, bool from_port, Time now);
  size_t receive_chains(Demux& demux, RxQueue::Burst mbufs, Time now);
  size_t receive_middles(Demux& demux, wire::Packet packet, RxQueue::Burst mbufs, Time now);
  size_t receive_run(Demux& demux, const wire::Run& run, Time now);
  size_t receive_unicast(Demux& demux, const wire::Packet& packet, Time now);
  void receive_for_other_slot(Demux& demux, uint32_t slot, const wire::Packet& packet, rte_mbuf*& mbuf,
                              Time now);
  void receive_other(Demux& demux, wire::FrameKind kind, const wire::Packet& packet, const rte_mbuf& mbuf,
                     Time now);
  uint32_t steer_mad(const wire::Packet& packet, const rte_mbuf& mbuf);
  void release_acknowledged(const QpTable& qps, const wire::Packet& response);

  PortMedium& medium_;
  Counters<LinkStat>& stats_;
  const wire::IcrcKernel& icrc_;
  const wire::LocalAddresses self_;
  const uint16_t slot_;
  const bool is_lead_;
  const bool app_owned_;
  bool from_port_ = false;  // false while the current burst is from the handover ring
  uint16_t unowned_queue_ = 0;
  Handover handover_;
  RxQueue rx_queue_;
  TxQueue tx_queue_;
  Forwarder forwarder_;
  EthernetRouter router_;
  CmSteering cm_steering_;
  std::optional<RxInterrupts> interrupts_;  // empty if the port has none
};

}  // namespace rdmapmd::roce
