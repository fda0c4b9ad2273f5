#include "roce/shm/link.h"

#include <fmt/ranges.h>
#include <sys/epoll.h>

#include "roce/log.h"
#include "roce/qp.h"

namespace rdmapmd::roce {
namespace {

using namespace std::chrono_literals;

// How soon a group that never sleeps sees a peer come or go.
constexpr Time kSocketInterval = 1ms;
constexpr Time kFirstSleep = 1ms;
constexpr Time kFullRingInterval = 50us;
// A reader that takes nothing for this long is stopped. Dropping its packets lets its peers' QPs time out.
constexpr Time kStallLimit = 500ms;
constexpr Time kMembersLifetime = 5ms;
// Each look at a ring stalls its writer, so a reader that has caught up with a stream lets it run ahead.
constexpr uint32_t kStream = 3;
constexpr Time kRest = 500ns;
constexpr uint64_t kBatchRoom = uint64_t{transport::Batch::kCapacity} * Ring::kMaxRecord;

std::string service_name(uint64_t service) { return fmt::format("service/{:x}", service); }
std::string group_name(const wire::Address& address) {
  return fmt::format("group/{:02x}", fmt::join(address.bytes, ""));
}

}  // namespace

ShmLink::ShmLink(const Directory& directory, Group& group, Descriptor listener, Descriptor epoll)
    : directory_(directory),
      group_(group),
      stats_(group.stats.link),
      self_(group.adapter.medium->facts.station),
      listener_(std::move(listener)),
      epoll_(std::move(epoll)) {
  in_batch_.reserve(peers_.size());
  full_.reserve(peers_.size());
  if (!watch(listener_.get())) throw std::bad_alloc();
}

bool ShmLink::watch(int fd) {
  epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
  return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0;
}

void ShmLink::poll(Time now) {
  if (inherited()) return;
  if (now >= next_socket_check_) read_sockets(now);
  for (auto channel = inbound_.begin(); channel != inbound_.end();) {
    const auto current = channel++;
    if (current->resting_until <= now && current->has_packets() && !receive(*current, config::kBurst, now))
      close(current);
  }
  if (!full_.empty()) reopen_gates(now);
}

// What a peer wrote before it went is still delivered.
void ShmLink::read_sockets(Time now) {
  next_socket_check_ = now + kSocketInterval;
  std::array<epoll_event, 64> events;
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  bool called = false;
  for (const epoll_event& event : std::span(events).first(static_cast<size_t>(std::max(count, 0)))) {
    const int fd = event.data.fd;
    if (const auto channel = std::ranges::find(inbound_, fd, &Inbound::fd); channel != inbound_.end()) {
      if (channel->read_socket()) continue;
      if (channel->has_packets()) receive(*channel, UINT32_MAX, now);
      close(channel);
    } else if (fd == listener_.get()) {
      called = true;
    } else {
      for (Peer& peer : peers_)
        if (peer.channel && peer.channel->fd() == fd) peer.channel.reset();
    }
  }
  while (called) {
    Inbound channel(Directory::accept(listener_));
    called = channel.fd() >= 0;
    if (called && inbound_.size() < 2 * peers_.size() && watch(channel.fd()) && channel.read_socket())
      inbound_.push_back(std::move(channel));
  }
}

[[gnu::flatten]] bool ShmLink::receive(Inbound& channel, uint32_t limit, Time now) {
  const uint32_t from = channel.slot().value_or(0);
  uint32_t count = 0;
  const bool sound = channel.read(limit, [&](const wire::Packet& packet) {
    ++count;
    stats_.add(LinkStat::rx_bytes, packet.size);
    if (group_.tap.show != nullptr && from != group_.slot) [[unlikely]]
      show(packet);
    const uint32_t number = packet.bth().destination_qp();
    if (QpTable::slot_of(number) == group_.slot) [[likely]]
      group_.deliver(packet, now, [from](const Path& path) {
        return path.slot == from && path.exit == roce::Way::Exit::link;
      });
    else
      group_.deliver_to_members(packet, now);
  });
  stats_.add(LinkStat::rx_frames, count);
  if (count >= kStream && count < limit) channel.resting_until = now + kRest;
  if (!sound) [[unlikely]]
    stats_.add(LinkStat::rx_drop_broken_ring);
  return sound;
}

void ShmLink::close(std::list<Inbound>::iterator channel) {
  const std::optional<uint32_t> slot = channel->slot();
  inbound_.erase(channel);
  if (slot) group_.management.agent.on_slot_gone(*slot);
}

void ShmLink::send(std::span<const wire::Outgoing> packets, Time now) {
  for (const wire::Outgoing& packet : packets) {
    if (group_.tap.show != nullptr) [[unlikely]]
      show(packet);
    if (way_of(packet).exit == roce::Way::Exit::link) [[likely]]
      write(packet, way_of(packet).slot);
    else
      write_to_members(packet, now);
  }
  for (Peer* peer : in_batch_) {
    peer->in_batch = false;
    if (!peer->channel) continue;
    peer->channel->publish();
    if (peer->full_since != transport::kNever || peer->channel->has_room(kBatchRoom)) continue;
    peer->full_since = now;
    peer->gate.open = false;
    full_.push_back(peer);
  }
  in_batch_.clear();
}

void ShmLink::write(const wire::Outgoing& packet, uint8_t slot) {
  Peer& peer = peers_[slot];
  if (!std::exchange(peer.in_batch, true)) {
    in_batch_.push_back(&peer);
    if (!peer.channel) [[unlikely]] {
      peer.channel = Outbound::open(directory_.connect(slot), group_.slot);
      if (peer.channel && !watch(peer.channel->fd())) peer.channel.reset();
      next_socket_check_ = {};  // the peer may be this very group
    }
  }
  if (!peer.channel) return stats_.add(LinkStat::tx_drop_no_neighbour);
  if (!peer.channel->write(packet)) return stats_.add(LinkStat::tx_drop_port_stalled);
  stats_.add(LinkStat::tx_frames);
  stats_.add(LinkStat::tx_bytes, packet.size);
}

void ShmLink::write_to_members(const wire::Outgoing& packet, Time now) {
  const wire::Address& address =
      datagram_addresses_[static_cast<size_t>(&way_of(packet) - datagram_ways_.data())];
  if (members_.size() > config::kMaxMulticastGroups) members_.clear();
  Members& members = members_[address];
  if (members.expiry <= now) members = {directory_.holders(group_name(address)), now + kMembersLifetime};
  for (const uint8_t slot : members.slots) write(packet, slot);
}

void ShmLink::reopen_gates(Time now) {
  std::erase_if(full_, [&](Peer* peer) {
    const bool drained = !peer->channel || peer->channel->has_room(kBatchRoom);
    if (drained || now - peer->full_since > kStallLimit) group_.scheduler.open(peer->gate);
    if (drained) peer->full_since = transport::kNever;
    return drained;
  });
}

Link::Wait ShmLink::prepare_wait(Time /*now*/) {
  if (inherited()) return {-1, transport::kNever};
  next_socket_check_ = {};
  const bool holding_back = std::ranges::any_of(full_, [](const Peer* peer) { return !peer->gate.open; });
  Time timeout = holding_back ? kFullRingInterval : transport::kNever;
  for (Inbound& channel : inbound_) {
    channel.resting_until = {};
    if (channel.has_packets()) return {epoll_.get(), 0ns};
    if (channel.ask_for_wake_up()) timeout = std::min(timeout, channel.has_packets() ? 0ns : kFirstSleep);
  }
  return {epoll_.get(), timeout};
}

void ShmLink::connect(Path& path, const transport::Destination& peer, uint32_t peer_qp) {
  path.set_way({self_, peer});
  path.exit = roce::Way::Exit::link;
  path.slot = static_cast<uint8_t>(QpTable::slot_of(peer_qp));
  path.qp.set_route(&path, &peers_[path.slot].gate);
}

transport::Router::Way ShmLink::way_to(const transport::Destination& destination, uint32_t qp, uint32_t index,
                                       Time /*now*/) {
  roce::Way& way = datagram_ways_[index] = {self_, destination};
  datagram_addresses_[index] = destination.address;
  way.exit = destination.address.is_multicast() ? roce::Way::Exit::multicast : roce::Way::Exit::link;
  way.slot = static_cast<uint8_t>(QpTable::slot_of(qp));
  transport::Gate& gate = peers_[way.slot].gate;
  return {&way, gate.open ? nullptr : &gate};
}

Result<> ShmLink::join(const wire::Address& address) {
  members_.erase(address);
  return directory_.hold(group_name(address), group_.slot).map([&](Descriptor held) {
    memberships_[address] = std::move(held);
  });
}

void ShmLink::leave(const wire::Address& address) { memberships_.erase(address); }

Result<> ShmLink::claim(uint64_t service) {
  auto sole = directory_.claim(service_name(service));
  if (!sole && sole.error().code == EADDRINUSE)
    return fail(EADDRINUSE, "port {} is in use", service & UINT16_MAX);
  RDMAPMD_TRY(sole);
  return directory_.hold(service_name(service), group_.slot).map([&](Descriptor held) {
    services_[service] = {std::move(*sole), std::move(held)};
  });
}

// A request that nobody listens for comes back to this group, which refuses it.
uint32_t ShmLink::management_qp(cm::Recipient recipient) {
  uint32_t slot = recipient.id >> cm::Agent::kSlotShift;
  if (recipient.id == 0) {
    const std::vector<uint8_t> holders = directory_.holders(service_name(recipient.service));
    slot = holders.empty() ? group_.slot : holders.front();
  }
  return slot << config::kIndexBits | wire::kManagementQp;
}

// A tap sees the frame that a port would have carried.
[[gnu::noinline]] void ShmLink::show(const wire::Outgoing& packet) const {
  std::array<uint8_t, Ring::kMaxRecord> frame;
  uint8_t* const place = frame.data();
  wire::write_frames({&packet, 1}, &place, wire::icrc_kernels().front());
  group_.tap.show(group_.tap.context, place, wire::frame_size(packet));
}

[[gnu::noinline]] void ShmLink::show(const wire::Packet& packet) const {
  const bool datagram = packet.traits.service == wire::Service::ud;
  const wire::Route route(self_, datagram ? packet.ip().destination() : wire::Address::of(self_.ip), {});
  show(wire::Outgoing{.route = &route,
                      .bth = packet.bth(),
                      .extension = packet.extension<decltype(wire::Outgoing::extension)>(),
                      .extension_size = packet.traits.extension_size,
                      .size = static_cast<uint16_t>(packet.size),
                      .payload = packet.payload});
}

}  // namespace rdmapmd::roce
