#pragma once

#include "roce/port/rx_queue.h"
#include "roce/port/medium.h"
#include "roce/port/tx_queue.h"
#include "roce/shm/port_space.h"

namespace rdmapmd::roce {

// Sorts the frames that come to one poll group of a port. The first group also carries those of any guests.
class PortLink final : public FrameLink {
 public:
  PortLink(PortMedium& medium, Group& group);
  // An owner may close its device after a removal without another poll.
  ~PortLink() override {
    if (medium_.removed()) PortLink::on_removal();
  }

  void poll(Time now) override;
  bool can_send(Time now) override { return outlet_.can_send(now); }
  void send(std::span<const wire::TxPacket> packets, Time now) override { outlet_.send(packets, now); }
  Wait prepare_wait(Time now) override;
  void wake() override {}  // its sleeps are short
  void on_removal() override {
    if (medium_.joined) medium_.joined->set_removed();
  }
  size_t input(std::span<rte_mbuf*> mbufs, Time now) override;
  size_t output(std::span<rte_mbuf*> mbufs) override { return app_owned_ ? outlet_.take(mbufs) : 0; }
  Result<cm::Claim> claim(const cm::Binding& binding, const cm::Binding* old) override;

 private:
  bool send_probe(const wire::ControlFrame& question, Time now) override {
    return outlet_.send(question, now);
  }
  void poll_queues(Time now);
  void receive(std::span<rte_mbuf*> mbufs, bool from_port, Time now);
  void end_loans(const wire::Packet& packet);
  void prefetch_qp_ahead(std::span<rte_mbuf*> mbufs, rte_mbuf* const& current);
  void deliver(wire::Packet& packet, rte_mbuf*& mbuf, Time now);
  void pass_on(uint32_t slot, const wire::Packet& packet, rte_mbuf*& mbuf, Time now);
  uint32_t slot_for_management(const wire::Packet& packet, const rte_mbuf& mbuf);
  void sort_other(wire::FrameKind kind, const wire::Packet& packet, const rte_mbuf& mbuf, Time now);
  void share(const rte_mbuf& mbuf);
  void serve_guests(Time now);

  PortMedium& medium_;
  JoinedProcesses* const guests_;  // for the first group alone
  const wire::IcrcKernel& icrc_;
  const bool app_owned_;
  bool from_port_ = false;  // the burst in hand
  uint16_t spare_queue_ = 0;
  Handover handover_;
  RxQueue intake_;
  TxQueue outlet_;
  SharedPortSpace shared_services_;
  Time next_link_check_{};
};

}  // namespace rdmapmd::roce
