#pragma once

#include "roce/group.h"
#include "roce/shm/channels.h"
#include "roce/shm/port_space.h"

namespace rdmapmd::roce {

// One poll group's channels to the others behind its device, in this process or another.
class ShmLink final : public Link {
 public:
  ShmLink(Group& group, Directory::Slot slot);

  void poll(Time now) override;
  bool can_send(Time /*now*/) override { return !channels_.inherited(); }
  void send(std::span<const wire::TxPacket> packets, Time now) override;
  void wake() override { channels_.wake(); }
  Wait prepare_wait(Time now) override;

  void look_for(const wire::Address& /*peer*/, Time /*now*/) override {}
  void connect(Path& path, const transport::Destination& peer, uint32_t peer_qp) override;
  Router::RouteLookup route_to(const transport::Destination& destination, uint32_t qp, uint32_t index,
                               Time now) override;

  transport::BackPressure* back_pressure_to(uint32_t srq) override;
  PeerState state_of_peer(const wire::Route& route, uint32_t srq) override;
  Result<> join(const wire::Address& address) override;
  void leave(const wire::Address& address) override;

  [[nodiscard]] Result<uint32_t> scope_of(const cm::SocketAddress& address) const override;
  Result<cm::Claim> claim(const cm::Binding& binding, const cm::Binding* old) override {
    return services_.claim(binding, old);
  }
  bool is_paused(const cm::Recipient& recipient, uint64_t& mark) override;
  uint32_t management_qp(cm::Recipient recipient) override;

 private:
  struct Peer {
    List<Path> paths;  // to the present owner of the slot
    transport::BackPressure back_pressure, ud_back_pressure;
    Time full_since = transport::kNever;
    bool in_batch = false;
  };

  struct Members {
    std::vector<uint8_t> slots;
    Time expiry{};
  };

  bool receive(RxChannel& channel, uint32_t limit, Time now);
  TxChannel* channel_to(uint32_t slot);
  void write_to_srq(const wire::TxPacket& packet);
  void write(const wire::TxPacket& packet, TxChannel* channel);
  void write_multicast(const wire::TxPacket& packet, Time now);
  void on_peer_exit(uint32_t slot);
  void release_back_pressure(Time now);
  void capture(const wire::TxPacket& packet) const;
  void capture(const wire::Packet& packet) const;

  const Directory& directory_;
  Group& group_;
  Counters<LinkStat>& stats_;
  const wire::LocalAddresses self_;
  Channels channels_;
  SharedPortSpace services_;
  std::array<Peer, config::kMaxGroups + 1> peers_;  // the last slot is nobody's
  std::vector<uint32_t> in_batch_, full_;           // slots
  std::array<Route, transport::Batch::kCapacity> datagram_routes_;
  std::array<wire::Address, transport::Batch::kCapacity> datagram_addresses_{};
  std::map<wire::Address, FileDescriptor> memberships_;
  std::map<wire::Address, Members> members_;
};

}  // namespace rdmapmd::roce
