#pragma once

#include "roce/router.h"
#include "roce/shm/multicast.h"
#include "roce/shm/path.h"
#include "roce/shm/peers.h"
#include "roce/shm/port_space.h"

namespace rdmapmd::roce {

// Addressing in shared memory. A route is only the peer that owns the destination's QP number.
class ShmRouter final : public Router, public cm::PortSpace {
 public:
  // The route of a datagram in the current batch.
  struct DatagramRoute : Route {
    Peer* peer = nullptr;
    wire::Address address{};
  };

  ShmRouter(GroupContext& context, const wire::LocalAddresses& addresses, const Member& self, Peers& peers,
            DirectTarget* target);

  // Returns null if nobody owns the number, or if there is no memory to add its owner as a peer.
  Peer* owner_of(uint32_t number) {
    Peer* owner = nullptr;
    try_quietly([&] { owner = peers_.owner_of(number); });
    return owner;
  }
  // A request for an SRQ whose group is gone is looped back to this group, which NAKs it on the target's
  // behalf.
  Peer* owner_of_srq(uint32_t srq) {
    Peer* owner = owner_of(srq);
    return owner != nullptr ? owner : owner_of(context_.group.numbers.first());
  }
  // Throws Failure.
  const std::vector<uint32_t>& members_of(const wire::Address& address, Time now) {
    return multicast_.slots_of(address, now);
  }

  void resolve(Path& path, const wire::Address& peer, uint32_t peer_qp, Time now) override;
  void connect(Path& path, const transport::Destination& peer) override;
  RouteLookup route_to(const transport::Destination& destination, uint32_t qp, uint32_t index,
                       Time now) override;
  transport::BackPressure* back_pressure_to(const wire::Route& route, uint32_t srq, Time now) override;
  transport::DirectPath& direct_path(const wire::Route& route) override { return ShmPath::of(route); }
  PeerState state_of_peer(const wire::Route& route, uint32_t srq) override;
  transport::Cause on_retries_exceeded(const wire::Route& route, uint32_t payload_size) override;
  Result<> join_multicast(const wire::Address& address) override;
  void leave_multicast(const wire::Address& address) override { multicast_.leave(address); }
  uint32_t gsi_qp_for(const wire::Address& gid, cm::Recipient recipient) override;
  bool is_paused(const wire::Address& gid, const cm::Recipient& recipient, uint64_t& mark) override;

  [[nodiscard]] Result<uint32_t> scope_of(const cm::SocketAddress& address) const override;
  Result<cm::Claim> claim(const cm::Binding& binding, const cm::Binding* old) override {
    return port_space_.claim(binding, old);
  }

 private:
  ShmPath::Context context_;
  const wire::LocalAddresses addresses_;
  Peers& peers_;
  SharedPortSpace port_space_;
  MulticastMembers multicast_{port_space_.table};
  std::array<DatagramRoute, transport::Batch::kCapacity> datagram_routes_;
  KeyCache keys_;
};

}  // namespace rdmapmd::roce
