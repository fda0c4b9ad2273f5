#include "roce/shm/link.h"

#include "roce/demux.h"

namespace rdmapmd::roce {
namespace {

using namespace std::chrono_literals;
using wire::Operation;

// A group that never sleeps checks its sockets this often, to see peers exit.
constexpr Time kPeerCheckInterval = 1ms;
constexpr Time kTimerInterval = 100ms;

uint32_t length_of(const wire::TxPacket& packet) {
  return packet.bth.version() == 0 ? packet.size
                                   : reinterpret_cast<const transport::Reference*>(packet.payload)->length;
}

}  // namespace

ShmLink::ShmLink(GroupContext& context, const wire::LocalAddresses& addresses, std::unique_ptr<Member> self,
                 DirectTarget* target)
    : context_(context),
      stats_(context.stats.link),
      self_(std::move(self)),
      target_(target),
      reader_(self_->inbox(), stats_),
      arming_(*self_),
      addresses_(addresses),
      peers_(*self_, context.scheduler),
      router_(context, addresses, *self_, peers_, target) {}

// Receiving.

void ShmLink::poll(Demux& demux, Time now) {
  if (self_->inherited()) return;
  reader_.poll(now, [&](const auto& header, const auto& packet) { receive(demux, header, packet, now); });
  if (now >= next_check_) [[unlikely]]
    check_peers(now);
  if (peers_.any_gone()) [[unlikely]]
    report_gone_peers(demux, now);
  if (!peers_.lists.waiting.empty())
    peers_.lists.waiting.for_each_removable([&](Peer& peer) { peer.check(context_.scheduler, stats_, now); });
}

// A connected QP takes only the packets of the group that it was connected to.
inline void ShmLink::receive(Demux& demux, const Record::Packet& header, const wire::Packet& packet,
                             Time now) {
  const uint32_t number = packet.bth().destination_qp();
  Qp* qp = demux.qps()[number];
  if (qp == nullptr || qp->path().link_state == nullptr || ShmPath::of(qp->path()).peer_id != header.source ||
      header.kind != Record::Kind::packet || packet.traits.has_xrceth || !context_.numbers.contains(number) ||
      context_.tap.show != nullptr) [[unlikely]]
    return receive_unusual(demux, header, packet, now);
  stats_.add(LinkStat::rx_frames);
  stats_.add(LinkStat::rx_bytes, packet.size);
  ShmPath::of(qp->path()).deliver(packet, now);
}

// An XRC initiator accepts any group's packets, because the SRQ's group responds.
[[gnu::noinline, gnu::flatten]] void ShmLink::receive_unusual(Demux& demux, const Record::Packet& header,
                                                              const wire::Packet& packet, Time now) {
  if (header.kind == Record::Kind::forwarded && network_ != nullptr)
    return network_->on_forwarded(demux, packet, now);
  const auto is_from_peer = [&header](const Path& path) {
    return path.link_state != nullptr &&
           (ShmPath::of(path).peer_id == header.source || path.egress == Egress::xrc_srq);
  };
  const uint32_t number = packet.bth().destination_qp();
  const bool is_ours = context_.numbers.contains(number) && !packet.traits.has_xrceth;
  const Qp* qp = is_ours ? demux.qps()[number] : nullptr;
  ShmPath* path = qp != nullptr && is_from_peer(qp->path()) ? &ShmPath::of(qp->path()) : nullptr;
  if (header.kind == Record::Kind::transferred && path != nullptr) path->on_transferred_record();
  if (header.kind != Record::Kind::packet) return;

  peers_.watch(header.source);
  stats_.add(LinkStat::rx_frames);
  stats_.add(LinkStat::rx_bytes, packet.size);
  if (context_.tap.show != nullptr && header.source != self_->id()) capture(packet);
  if (path != nullptr) return path->deliver(packet, now);
  if (!is_ours && !packet.traits.has_xrceth) return demux.deliver_multicast(packet, now);
  demux.cm_agent().sender_nonce = header.source;
  demux.deliver(packet, now, is_from_peer);
}

void ShmLink::check_peers(Time now) {
  next_check_ = now + kPeerCheckInterval;
  was_woken_ |= peers_.read_sockets();
  reader_.inspect([this](GroupId writer) { peers_.watch(writer); });
  peers_.run_timer(now);
  if (now < next_timer_) return;
  next_timer_ = now + kTimerInterval;
  arming_.on_timer();
  if (target_ != nullptr) target_->restore_hazards();
}

// A dead peer's last packets are delivered first. If they cause a MAD to that peer, it may be added again,
// and is then reported twice.
[[gnu::noinline]] void ShmLink::report_gone_peers(Demux& demux, Time now) {
  const auto gone = peers_.take_gone();
  reader_.drain(now,
                [&](const auto& header, const auto& packet) { receive_unusual(demux, header, packet, now); });
  for (const std::unique_ptr<Peer>& peer : gone) {
    reader_.unlock_for(peer->id);
    demux.cm_agent().on_sender_gone(peer->id);
  }
}

Link::Wait ShmLink::prepare_wait(Time now) {
  if (self_->inherited()) return {-1, transport::kNever};
  if (reader_.expects_more(now)) return {peers_.fd(), 0ns};
  check_peers(now);
  Time timeout = std::min(reader_.request_wake_up(std::exchange(was_woken_, false), arming_.is_busy(now)),
                          peers_.max_sleep(now));
  peers_.lists.waiting.for_each(
      [&](const Peer& peer) { timeout = std::min(timeout, transport::time_until(peer.deadline(), now)); });
  return {peers_.fd(), timeout};
}

// Sending.

[[gnu::flatten]] void ShmLink::send(std::span<const wire::TxPacket> packets, Time now) {
  for (const wire::TxPacket& packet : packets) {
    if (context_.tap.show != nullptr) [[unlikely]]
      capture(packet);
    if (route_of(packet).egress == Egress::multicast) [[unlikely]]
      write_multicast(packet, now);
    else
      write(packet, peer_of(packet), now);
  }
  publish(packets, now);
}

inline Peer* ShmLink::peer_of(const wire::TxPacket& packet) {
  const Route& route = route_of(packet);
  if (route.egress == Egress::link) [[likely]]
    return ShmPath::of(route).peer;
  if (route.egress == Egress::datagram) return static_cast<const ShmRouter::DatagramRoute&>(route).peer;
  if (route.egress != Egress::xrc_srq) return nullptr;
  return router_.owner_of_srq(view<wire::Xrceth>(packet.extension.data()).srq & wire::kQpNumberMask);
}

inline void ShmLink::write(const wire::TxPacket& packet, Peer* peer, Time now) {
  if (peer == nullptr) return stats_.add(LinkStat::tx_drop_no_neighbour);
  RingWriter* writer = peer->writer(now);
  if (writer == nullptr) return stats_.add(LinkStat::tx_drop_port_stalled);
  if (!without_fault([&] { writer->write(packet); })) return stats_.add(LinkStat::tx_drop_memory_fault);
  stats_.add(LinkStat::tx_frames);
  stats_.add(LinkStat::tx_bytes, length_of(packet));
  if (packet.bth.version() != 0) [[unlikely]]
    stats_.add(LinkStat::tx_by_reference);
}

[[gnu::noinline]] void ShmLink::write_multicast(const wire::TxPacket& packet, Time now) {
  const wire::Address& address = static_cast<const ShmRouter::DatagramRoute&>(route_of(packet)).address;
  const int error = try_quietly([&] {
    for (const uint32_t slot : router_.members_of(address, now))
      write(packet, router_.owner_of(slot * NumberSpace::kBlockSize), now);
  });
  if (error != 0) stats_.add(LinkStat::tx_drop_no_neighbour);
}

void ShmLink::forward(const wire::Packet& packet, Peer& peer, Time now) {
  RingWriter* writer = peer.writer(now);
  if (writer == nullptr || packet.size > Record::kMaxPayload) return stats_.add(LinkStat::rx_drop_hand_over);
  const wire::IpHeader& ip = packet.ip();
  const wire::Route route({{}, ip.source().ipv4(), ip.source()}, ip.destination(),
                          {.type_of_service = ip.traffic_class(), .time_to_live = ip.hop_limit()});
  wire::TxPacket copy{.route = &route,
                      .bth = packet.bth(),
                      .extension_size = packet.traits.extension_size,
                      .size = static_cast<uint16_t>(packet.size),
                      .payload = packet.payload};
  copy.bth.pkey = wire::kDefaultPkey;
  std::copy_n(packet.extensions(), copy.extension_size, copy.extension.begin());
  writer->write(copy, Record::Kind::forwarded);
  stats_.add(LinkStat::rx_handed_over);
}

inline void ShmLink::publish(std::span<const wire::TxPacket> packets, Time now) {
  for (Peer* next = std::exchange(peers_.lists.in_batch, nullptr); next != nullptr;) {
    Peer& peer = *next;
    next = peer.end_batch();
    peer.wake(peer.inbox().has_armed_cqs.load(std::memory_order_relaxed) == 0 || packets.empty() ||
                  signal_channels(peer, packets),
              now);
  }
}

// Signals the channels of the peer's armed CQs to which these packets add a completion. Returns true if the
// peer must be woken anyway, because it has to execute a packet for which no channel is signalled.
[[gnu::noinline]] bool ShmLink::signal_channels(Peer& peer, std::span<const wire::TxPacket> packets) {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  bool is_urgent = false;
  for (const wire::TxPacket& packet : packets) {
    const Egress egress = route_of(packet).egress;
    const uint32_t index = peer.index_of(packet.bth.destination_qp());
    is_urgent |= egress == Egress::multicast || egress == Egress::xrc_srq;
    if ((egress != Egress::link && egress != Egress::datagram) || peer_of(packet) != &peer) continue;
    const wire::OpcodeTraits traits = wire::traits_of(packet.bth.opcode);
    const Inbox::Cqs& cqs = peer.inbox().cqs_of_qps[index];
    if (traits.last && index != wire::kGsiQp && (traits.operation == Operation::send || traits.immediate))
      peer.signal_channel(cqs.receive, packet.bth.solicited());
    else if (traits.operation == Operation::acknowledge &&
             view<wire::Aeth>(packet.extension.data()).syndrome() == wire::Syndrome::ack() &&
             std::exchange(ShmPath::of(*packet.route).acknowledges_signaled, false))
      peer.signal_channel(cqs.send, false);
    else
      is_urgent |= traits.last || packet.bth.ack_requested();
  }
  return is_urgent;
}

// Capture.

void ShmLink::on_tap_changed() {
  if (!self_->inherited()) self_->inbox().has_tap = context_.tap.show != nullptr ? 1 : 0;
}

// The rings hold no frames, so the tap is shown the frame that a port would have carried.
[[gnu::noinline]] void ShmLink::capture(const wire::TxPacket& packet) const {
  std::array<uint8_t, Record::kMaxSize> frame;
  uint8_t* const place = frame.data();
  wire::write_frames({&packet, 1}, &place, wire::icrc_kernels().front());
  context_.tap.show(context_.tap.context, place, wire::frame_size(packet));
}

[[gnu::noinline]] void ShmLink::capture(const wire::Packet& packet) const {
  const bool datagram = packet.traits.service == wire::Service::ud;
  const wire::Route route(addresses_, datagram ? packet.ip().destination() : wire::Address::of(addresses_.ip),
                          {});
  capture(wire::TxPacket{.route = &route,
                         .bth = packet.bth(),
                         .extension = view<decltype(wire::TxPacket::extension)>(packet.extensions()),
                         .extension_size = packet.traits.extension_size,
                         .size = static_cast<uint16_t>(packet.size),
                         .payload = packet.payload});
}

}  // namespace rdmapmd::roce
