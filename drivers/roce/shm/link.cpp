#include "roce/shm/link.h"

#include <fmt/ranges.h>

#include "roce/demux.h"
#include "roce/shm/host_addresses.h"

namespace rdmapmd::roce {
namespace {

using namespace std::chrono_literals;

// A cached list of multicast members is valid for this long.
constexpr Time kMembersLifetime = 5ms;
// Each read of the producer index stalls the writer. So a reader that has drained a stream, which is this
// many packets or more, waits a little before it reads again.
constexpr uint32_t kStreamThreshold = 3;
constexpr Time kStreamPollDelay = 500ns;
constexpr Time kMaxFullRingInterval = 10ms;

std::string group_name(const wire::Address& address) {
  return fmt::format("group/{:02x}", fmt::join(address.bytes, ""));
}

}  // namespace

ShmLink::ShmLink(GroupContext& context, const wire::LocalAddresses& self, Directory::Slot slot)
    : directory_(context.medium().directory),
      context_(context),
      stats_(context.stats.link),
      self_(self),
      channels_(directory_, std::move(slot), Ring::kPacketRingSize,
                [this](uint32_t peer) { on_peer_exit(peer); }),
      port_space_(directory_, context.slot) {
  in_batch_.reserve(peers_.size());
  full_.reserve(peers_.size());
}

void ShmLink::poll(Demux& demux, Time now) {
  channels_.poll(
      now, [&](RxChannel& channel, uint32_t limit) { return receive(demux, channel, limit, now); },
      [&demux](SlotOwner owner) { demux.cm_agent().on_slot_gone(owner.slot, owner.nonce); });
  if (!full_.empty()) release_back_pressure(now);
}

// A packet must come from the peer's slot. An XRC initiator accepts any slot, because the SRQ's group
// responds.
[[gnu::flatten]] bool ShmLink::receive(Demux& demux, RxChannel& channel, uint32_t limit, Time now) {
  const uint32_t from = channel.writer().slot;
  demux.cm_agent().sender_nonce = channel.writer().nonce;
  uint32_t count = 0;
  const bool valid = channel.read(limit, [&](const wire::Packet& packet) {
    ++count;
    stats_.add(LinkStat::rx_bytes, packet.size);
    if (context_.tap.show != nullptr && from != context_.slot) [[unlikely]]
      capture(packet);
    if (QpTable::slot_of(packet.bth().destination_qp()) == context_.slot || packet.traits.has_xrceth)
        [[likely]]
      demux.deliver(packet, now, [from](const Path& path) {
        return (path.peer_slot == from && path.egress != Egress::drop) || path.egress == Egress::xrc_srq;
      });
    else
      demux.deliver_multicast(packet, now);
  });
  stats_.add(LinkStat::rx_frames, count);
  if (count >= kStreamThreshold && count < limit) channel.next_poll = now + kStreamPollDelay;
  if (!valid) [[unlikely]]
    stats_.add(LinkStat::rx_drop_broken_ring);
  return valid;
}

[[gnu::flatten]] void ShmLink::send(std::span<const wire::TxPacket> packets, Time now) {
  for (const wire::TxPacket& packet : packets) {
    if (context_.tap.show != nullptr) [[unlikely]]
      capture(packet);
    if (route_of(packet).egress == Egress::link) [[likely]]
      write(packet, channel_to(route_of(packet).peer_slot));
    else if (route_of(packet).egress == Egress::xrc_srq)
      write_to_srq(packet);
    else if (route_of(packet).egress == Egress::multicast)
      try_quietly([&] { write_multicast(packet, now); });
    else
      stats_.add(LinkStat::tx_drop_no_neighbour);
  }
  for (const uint32_t slot : in_batch_) {
    Peer& peer = peers_[slot];
    std::optional<TxChannel>& channel = channels_.to(slot);
    peer.in_batch = false;
    if (!channel) continue;
    channel->publish();
    if (peer.full_since != transport::kNever || channel->has_room(kBatchRoom)) continue;
    peer.full_since = now;
    peer.back_pressure.open = peer.ud_back_pressure.open = false;
    full_.push_back(slot);
  }
  in_batch_.clear();
}

// Returns the channel to a slot, and notes that this batch must publish it. It is null if nobody owns the
// slot.
inline TxChannel* ShmLink::channel_to(uint32_t slot) {
  std::optional<TxChannel>& channel = channels_.to(slot);
  if (!std::exchange(peers_[slot].in_batch, true)) {
    in_batch_.push_back(slot);
    if (!channel) [[unlikely]]
      try_quietly([&] { channels_.open(slot); });
  }
  return channel ? &*channel : nullptr;
}

void ShmLink::write(const wire::TxPacket& packet, TxChannel* channel) {
  if (channel == nullptr) return stats_.add(LinkStat::tx_drop_no_neighbour);
  bool written = false;
  if (!without_fault([&] { written = channel->write(packet); }))
    return stats_.add(LinkStat::tx_drop_memory_fault);
  if (!written) return stats_.add(LinkStat::tx_drop_port_stalled);
  stats_.add(LinkStat::tx_frames);
  stats_.add(LinkStat::tx_bytes, packet.size);
}

// A request for an SRQ whose group is gone is looped back to this group, which NAKs it on the target's
// behalf.
void ShmLink::write_to_srq(const wire::TxPacket& packet) {
  TxChannel* channel = channel_to(QpTable::slot_of(view<wire::Xrceth>(packet.extension.data()).srq));
  write(packet, channel != nullptr ? channel : channel_to(context_.slot));
}

[[gnu::noinline]] void ShmLink::write_multicast(const wire::TxPacket& packet, Time now) {
  const wire::Address& address =
      datagram_addresses_[static_cast<size_t>(&route_of(packet) - datagram_routes_.data())];
  if (members_.size() > config::kMaxMulticastGroups) members_.clear();
  Members& members = members_[address];
  if (members.expiry <= now) members = {directory_.holders(group_name(address)), now + kMembersLifetime};
  for (const uint8_t slot : members.slots) write(packet, channel_to(slot));
}

// The peer's last packets are still delivered. Its QPs send no more to the slot, which another process may
// take.
void ShmLink::on_peer_exit(uint32_t slot) {
  Peer& peer = peers_[slot];
  for (; !peer.paths.empty(); peer.paths.front().unlink()) {
    Path& path = peer.paths.front();
    path.egress = Egress::exited_peer;
    path.qp.set_route(&path);
  }
}

void ShmLink::release_back_pressure(Time now) {
  std::erase_if(full_, [&](uint32_t slot) {
    Peer& peer = peers_[slot];
    const bool drained = !channels_.to(slot) || channels_.to(slot)->has_room(kBatchRoom);
    if (drained || now - peer.full_since > kStallLimit) context_.scheduler.open(peer.ud_back_pressure);
    if (drained) {
      context_.scheduler.open(peer.back_pressure);
      peer.full_since = transport::kNever;
    }
    return drained;
  });
}

// The longer a ring has been full, the less often it is checked, so that a stopped peer costs no CPU time.
Link::Wait ShmLink::prepare_wait(Time now) {
  Wait wait = channels_.prepare_wait();
  for (const uint32_t slot : full_)
    wait.timeout = std::min(wait.timeout, std::clamp((now - peers_[slot].full_since) / 8, kFullRingInterval,
                                                     kMaxFullRingInterval));
  return wait;
}

void ShmLink::connect(Path& path, const transport::Destination& peer, uint32_t peer_qp) {
  path.set_route({self_, peer});
  path.peer_slot = static_cast<uint8_t>(QpTable::slot_of(peer_qp));
  path.egress = path.qp.initiates_xrc() ? Egress::xrc_srq : Egress::link;
  path.qp.set_route(&path, &peers_[path.peer_slot].back_pressure);
  if (path.qp.initiates_xrc()) return;
  // The QP is connected to the slot's current owner, and not to any later one.
  path.unlink();
  bool is_vacant = false;
  try_quietly([&] {
    channels_.refresh(path.peer_slot);
    is_vacant = !channels_.to(path.peer_slot) && directory_.is_vacant(path.peer_slot);
  });
  peers_[path.peer_slot].paths.push_back(path);
  if (is_vacant) on_peer_exit(path.peer_slot);
}

transport::Router::PeerState ShmLink::state_of_peer(const wire::Route& route, uint32_t srq) {
  const auto& path = static_cast<const Path&>(static_cast<const Route&>(route));
  const uint32_t slot = path.egress == Egress::xrc_srq ? QpTable::slot_of(srq) : path.peer_slot;
  if (std::exchange(path.marked_slot, slot) != slot) path.ring_mark = 0;
  const std::optional<TxChannel>& channel = channels_.to(slot);
  if (path.egress == Egress::exited_peer || !channel) return PeerState::exited;
  return channel->is_stalled(path.ring_mark) ? PeerState::paused : PeerState::running;
}

bool ShmLink::is_paused(const cm::Recipient& recipient, uint64_t& mark) {
  const std::optional<TxChannel>& channel = channels_.to(QpTable::slot_of(gsi_qp_for(recipient)));
  return channel && channel->is_stalled(mark);
}

transport::Router::RouteLookup ShmLink::route_to(const transport::Destination& destination, uint32_t qp,
                                                 uint32_t index, Time /*now*/) {
  Route& route = datagram_routes_[index] = {self_, destination};
  datagram_addresses_[index] = destination.address;
  route.egress = destination.address.is_multicast() ? Egress::multicast : Egress::link;
  route.peer_slot = static_cast<uint8_t>(QpTable::slot_of(qp));
  transport::BackPressure& back_pressure = peers_[route.peer_slot].ud_back_pressure;
  return {&route, back_pressure.open ? nullptr : &back_pressure};
}

transport::BackPressure* ShmLink::back_pressure_to(uint32_t srq) {
  transport::BackPressure& back_pressure = peers_[QpTable::slot_of(srq)].back_pressure;
  return back_pressure.open ? nullptr : &back_pressure;
}

Result<> ShmLink::join_multicast(const wire::Address& address) {
  members_.erase(address);
  return directory_.hold(group_name(address), context_.slot).map([&](FileDescriptor held) {
    memberships_[address] = std::move(held);
  });
}

void ShmLink::leave_multicast(const wire::Address& address) { memberships_.erase(address); }

Result<uint32_t> ShmLink::scope_of(const cm::SocketAddress& address) const {
  if (!cm::is_link_local(address.ip)) return 0;
  if (const uint32_t scope = host_scope_of(address); scope != 0) return scope;
  return fail(EADDRNOTAVAIL, "interface {} does not have {}", address.scope, to_text(address.ip));
}

// A REQ or SIDR_REQ that has no listener is looped back to this group, which rejects it.
uint32_t ShmLink::gsi_qp_for(cm::Recipient recipient) {
  const uint32_t slot =
      recipient.id != 0
          ? recipient.id >> cm::IdTable::kSlotShift
          : port_space_.slot_for(recipient, [](uint32_t) { return true; }).value_or(context_.slot);
  return slot << config::kQpIndexBits | wire::kGsiQp;
}

// The rings hold no frames, so the tap is shown the frame that a port would have carried.
[[gnu::noinline]] void ShmLink::capture(const wire::TxPacket& packet) const {
  std::array<uint8_t, Ring::kMaxRecord> frame;
  uint8_t* const place = frame.data();
  wire::write_frames({&packet, 1}, &place, wire::icrc_kernels().front());
  context_.tap.show(context_.tap.context, place, wire::frame_size(packet));
}

[[gnu::noinline]] void ShmLink::capture(const wire::Packet& packet) const {
  const bool datagram = packet.traits.service == wire::Service::ud;
  const wire::Route route(self_, datagram ? packet.ip().destination() : wire::Address::of(self_.ip), {});
  capture(wire::TxPacket{.route = &route,
                         .bth = packet.bth(),
                         .extension = view<decltype(wire::TxPacket::extension)>(packet.extensions()),
                         .extension_size = packet.traits.extension_size,
                         .size = static_cast<uint16_t>(packet.size),
                         .payload = packet.payload});
}

}  // namespace rdmapmd::roce
