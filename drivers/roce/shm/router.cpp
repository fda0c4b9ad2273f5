#include "roce/shm/router.h"

#include "roce/log.h"
#include "roce/shm/host_addresses.h"

namespace rdmapmd::roce {

ShmRouter::ShmRouter(GroupContext& context, const wire::LocalAddresses& addresses, const Member& self,
                     Peers& peers, DirectTarget* target)
    : context_{context, self, target},
      addresses_(addresses),
      peers_(peers),
      port_space_(self.directory, slot_of(self.id())) {}

// The QP is connected to the current owner of the peer's QP number, and not to any later one.
void ShmRouter::resolve(Path& path, const wire::Address& /*peer*/, uint32_t peer_qp, Time /*now*/) {
  if (context_.self.inherited()) throw Failure(EIO, "the parent of this process has the device");
  Peer* owner = path.qp.initiates_xrc() ? nullptr : peers_.owner_of(peer_qp);
  if (owner != nullptr && context_.target != nullptr && path.qp.service() == wire::Service::rc)
    owner->try_to_reach(keys_);
  path.link_state = std::make_unique<ShmPath>(context_, path, owner, peer_qp);
}

void ShmRouter::connect(Path& path, const transport::Destination& peer) {
  ShmPath& own = ShmPath::of(path);
  path.set_route({addresses_, peer});
  path.egress = path.qp.initiates_xrc() ? Egress::xrc_srq
                : own.peer != nullptr   ? Egress::link
                                        : Egress::exited_peer;
  path.qp.set_loss_rate(transport::LossRate::never);
  path.qp.set_route(&path, own.peer);
  if (own.peer == nullptr) return;
  own.peer->paths.push_back(path);
  if (path.qp.service() == wire::Service::rc) own.share(path.qp.number(), path.qp.pd());
}

// A stalled peer does not hold back a UD QP, which has other destinations. Its datagrams are dropped instead.
transport::Router::RouteLookup ShmRouter::route_to(const transport::Destination& destination, uint32_t qp,
                                                   uint32_t index, Time now) {
  const bool is_multicast = destination.address.is_multicast();
  DatagramRoute& route = datagram_routes_[index] = {
      {addresses_, destination}, is_multicast ? nullptr : owner_of(qp), destination.address};
  route.egress = is_multicast ? Egress::multicast : Egress::datagram;
  Peer* peer = route.peer;
  const bool must_wait = peer != nullptr && !peer->open && !peer->try_open(now) && !peer->is_stalled(now);
  return {&route, must_wait ? peer : nullptr};
}

transport::BackPressure* ShmRouter::back_pressure_to(const wire::Route& /*route*/, uint32_t srq, Time now) {
  Peer* peer = owner_of_srq(srq);
  return peer == nullptr || peer->open || peer->try_open(now) ? nullptr : peer;
}

transport::Router::PeerState ShmRouter::state_of_peer(const wire::Route& route, uint32_t srq) {
  ShmPath& own = ShmPath::of(route);
  const Peer* peer = own.path.egress == Egress::xrc_srq ? owner_of(srq) : own.peer;
  if (peer == nullptr || context_.self.inherited() || (!peer->watch && !peers_.is_alive(*peer)))
    return PeerState::exited;
  if (std::exchange(own.marked_peer, peer->id) != peer->id) own.pause_mark = 0;
  return peer->is_paused(own.pause_mark) ? PeerState::paused : PeerState::running;
}

// Every host has the same address on shared memory, so a peer on another host looks like one that has gone.
transport::Cause ShmRouter::on_retries_exceeded(const wire::Route& route, uint32_t /*payload_size*/) {
  const ShmPath& own = ShmPath::of(route);
  if (own.peer_id == 0 && own.path.egress == Egress::exited_peer &&
      context_.group.medium().properties.all_local)
    kLog(RTE_LOG_WARNING,
         "no process of this host has QP {:#x}. If the peer is on another host, give both the device udp in "
         "place of shm",
         own.peer_qp);
  return transport::Cause::none;
}

bool ShmRouter::is_paused(const wire::Address& gid, const cm::Recipient& recipient, uint64_t& mark) {
  const Peer* peer = owner_of(gsi_qp_for(gid, recipient));
  return peer != nullptr && peer->is_paused(mark);
}

Result<> ShmRouter::join_multicast(const wire::Address& address) {
  return attempt([&] { multicast_.join(address); });
}

Result<uint32_t> ShmRouter::scope_of(const cm::SocketAddress& address) const {
  if (!cm::is_link_local(address.ip)) return 0;
  if (const uint32_t scope = host_scope_of(address); scope != 0) return scope;
  return fail(EADDRNOTAVAIL, "interface {} does not have {}", address.scope, to_text(address.ip));
}

// A REQ or SIDR_REQ that has no listener is looped back to this group, which rejects it.
uint32_t ShmRouter::gsi_qp_for(const wire::Address& /*gid*/, cm::Recipient recipient) {
  const uint32_t slot = recipient.id != 0
                            ? recipient.id >> context_.group.cm_id_prefix.shift
                            : port_space_.slot_for(recipient).value_or(slot_of(context_.self.id()));
  return slot % kSlots * NumberSpace::kBlockSize + wire::kGsiQp;
}

}  // namespace rdmapmd::roce
