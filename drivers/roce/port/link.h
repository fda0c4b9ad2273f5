#pragma once

#include "roce/port/medium.h"
#include "roce/port/queue.h"
#include "roce/shm/services.h"

namespace rdmapmd::roce {

// Sorts the frames that come to one poll group of a port. The first group also carries those of any guests.
class PortLink final : public FrameLink {
 public:
  PortLink(PortMedium& medium, Group& group);

  void poll(Time now) override;
  bool can_send(Time now) override { return queue_.can_send(now); }
  void send(std::span<const wire::Outgoing> packets, Time now) override { queue_.send(packets, now); }
  Wait prepare_wait(Time now) override;
  Result<> claim(uint64_t service) override;
  void release(uint64_t service) override;

 private:
  bool ask(const wire::Discovery::Frame& question, Time now) override { return queue_.send(question, now); }
  void receive(std::span<rte_mbuf*> mbufs, Time now);
  void deliver(const wire::Packet& packet, rte_mbuf*& mbuf, Time now);
  void pass_on(uint32_t slot, const wire::Packet& packet, rte_mbuf*& mbuf, Time now);
  uint32_t slot_for_management(const wire::Packet& packet);
  void sort_other(wire::FrameKind kind, const wire::Packet& packet, const rte_mbuf& mbuf, Time now);
  void share(const rte_mbuf& mbuf);
  void serve_guests(Time now);

  PortMedium& medium_;
  Guests* const guests_;  // for the first group alone
  const wire::IcrcKernel& icrc_;
  PortQueue queue_;
  Services shared_services_;
  Time next_link_check_{};
};

}  // namespace rdmapmd::roce
