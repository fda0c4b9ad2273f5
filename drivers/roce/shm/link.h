#pragma once

#include "roce/group_context.h"
#include "roce/link.h"
#include "roce/shm/channels.h"
#include "roce/shm/port_space.h"

namespace rdmapmd::roce {

// One poll group's link in shared memory: a ring to and from each other group of the device, in any process.
// It is its own router, because a route is only the peer's slot, and back-pressure is a full ring.
class ShmLink final : public Link, Router, cm::PortSpace {
 public:
  ShmLink(GroupContext& context, const wire::LocalAddresses& self, Directory::Slot slot);

  Router& router() override { return *this; }
  cm::PortSpace& port_space() override { return *this; }

  void poll(Demux& demux, Time now) override;
  bool can_send(Time /*now*/) override { return !channels_.inherited(); }
  void send(std::span<const wire::TxPacket> packets, Time now) override;
  void wake() override { channels_.wake(); }
  Wait prepare_wait(Time now) override;

 private:
  // The state of sending to one slot.
  struct Peer {
    List<Path> paths;  // connected to the slot's current owner
    // Both close when the ring is full. That of UD opens again after kStallLimit, and datagrams are dropped.
    transport::BackPressure back_pressure, ud_back_pressure;
    Time full_since = transport::kNever;
    bool in_batch = false;
  };

  // A cached list of the slots that have joined a multicast group.
  struct Members {
    std::vector<uint8_t> slots;
    Time expiry{};
  };

  void resolve(const wire::Address& /*peer*/, Time /*now*/) override {}
  void connect(Path& path, const transport::Destination& peer, uint32_t peer_qp) override;
  RouteLookup route_to(const transport::Destination& destination, uint32_t qp, uint32_t index,
                       Time now) override;
  transport::BackPressure* back_pressure_to(uint32_t srq) override;
  PeerState state_of_peer(const wire::Route& route, uint32_t srq) override;
  Result<> join_multicast(const wire::Address& address) override;
  void leave_multicast(const wire::Address& address) override;
  uint32_t gsi_qp_for(cm::Recipient recipient) override;
  bool is_paused(const cm::Recipient& recipient, uint64_t& mark) override;

  [[nodiscard]] Result<uint32_t> scope_of(const cm::SocketAddress& address) const override;
  Result<cm::Claim> claim(const cm::Binding& binding, const cm::Binding* old) override {
    return port_space_.claim(binding, old);
  }

  bool receive(Demux& demux, RxChannel& channel, uint32_t limit, Time now);
  TxChannel* channel_to(uint32_t slot);
  void write_to_srq(const wire::TxPacket& packet);
  void write(const wire::TxPacket& packet, TxChannel* channel);
  void write_multicast(const wire::TxPacket& packet, Time now);
  void on_peer_exit(uint32_t slot);
  void release_back_pressure(Time now);
  void capture(const wire::TxPacket& packet) const;
  void capture(const wire::Packet& packet) const;

  const Directory& directory_;
  GroupContext& context_;
  Counters<LinkStat>& stats_;
  const wire::LocalAddresses self_;
  Channels channels_;
  SharedPortSpace port_space_;
  std::array<Peer, config::kMaxGroups + 1> peers_;  // no group has the last slot
  std::vector<uint32_t> in_batch_, full_;           // slots
  std::array<Route, transport::Batch::kCapacity> datagram_routes_;
  std::array<wire::Address, transport::Batch::kCapacity> datagram_addresses_{};
  std::map<wire::Address, FileDescriptor> memberships_;
  std::map<wire::Address, Members> members_;
};

}  // namespace rdmapmd::roce
