#pragma once

#include "roce/group.h"
#include "roce/port/medium.h"
#include "roce/port/neighbours.h"

namespace rdmapmd::roce {

// Sorts the frames that come to one poll group, and finds the way for those that leave it.
class PortLink final : public Link {
 public:
  PortLink(PortMedium& medium, Group& group);

  void poll(Time now) override;
  bool can_send(Time now) override { return queue_.can_send(now); }
  void send(std::span<const wire::Outgoing> packets, Time now) override { queue_.send(packets, now); }
  Wait prepare_wait(Time now) override;

  void look_for(const wire::Address& peer, Time now) override {
    neighbours_.look_for(medium_.settings.next_hop(peer), now);
  }
  void connect(Path& path, const transport::Destination& peer, uint32_t peer_qp) override;
  Router::Way way_to(const transport::Destination& destination, uint32_t qp, uint32_t index,
                     Time now) override;

  // The port takes all multicast frames.
  Result<> join(const wire::Address& /*address*/) override { return {}; }
  void leave(const wire::Address& /*address*/) override {}

  Result<> claim(uint64_t service) override { return medium_.services.claim(service, group_.slot); }
  void release(uint64_t service) override { medium_.services.release(service); }
  uint32_t management_qp(cm::Recipient /*recipient*/) override { return wire::kManagementQp; }

 private:
  void receive(std::span<rte_mbuf*> mbufs, Time now);
  void deliver(const wire::Packet& packet, rte_mbuf*& mbuf, Time now);
  uint32_t slot_for_management(const wire::Packet& packet);
  void on_other(wire::FrameKind kind, const wire::Packet& packet, const rte_mbuf& mbuf, Time now);
  void on_discovery(const rte_mbuf& mbuf, Time now);
  void share(const rte_mbuf& mbuf);

  PortMedium& medium_;
  Group& group_;
  Counters<LinkStat>& stats_;
  const wire::Station self_;
  const wire::IcrcKernel& icrc_;
  PortQueue queue_;
  Neighbours neighbours_;
  std::array<roce::Way, transport::Batch::kCapacity> datagram_ways_;
};

}  // namespace rdmapmd::roce
