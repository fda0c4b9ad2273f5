#include "roce/udp/link.h"

#include <sys/epoll.h>

#include "roce/demux.h"

namespace rdmapmd::roce {
namespace {

using namespace std::chrono_literals;

// A system call in every poll would slow the traffic within the host. So once the network has been quiet for
// a while, the sockets are read only now and then.
constexpr Time kTimeUntilQuiet = 10ms, kQuietReadInterval = 20us;
// After a burst of this many packets, the group stays awake for kStreamPause. More are likely to follow, and
// a wake-up costs their sender more than a few extra polls cost us.
constexpr uint32_t kStreamThreshold = 3;
constexpr Time kStreamPause = 50us;
constexpr Time kMaxAckDelay = 10us;
constexpr Time kBlockedRetryInterval = 50us;

bool is_remote(const wire::TxPacket& packet) { return route_of(packet).egress == Egress::socket; }

bool is_rc_ack(const wire::TxPacket& packet) {
  return packet.bth.opcode == wire::Opcode::acknowledge &&
         view<wire::Aeth>(packet.extension.data()).syndrome() == wire::Syndrome::ack();
}

}  // namespace

UdpLink::UdpLink(GroupContext& context, const UdpSettings& settings, SocketDrops& drops,
                 std::unique_ptr<ShmLink> local)
    : context_(context),
      settings_(settings),
      local_(std::move(local)),
      epoll_(checked(epoll_create1(EPOLL_CLOEXEC), "make an epoll instance")),
      transmitter_(context, settings, diagnosis_, drops.tx),
      router_(settings, local_->router(), transmitter_, diagnosis_, epoll_),
      receiver_(context, drops.rx),
      admitted_(settings.subnets.front().address) {
  const auto watch = [this](int fd) {
    epoll_event event{.events = EPOLLIN};
    checked(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event), "watch a socket");
  };
  for (const Subnet& own : settings.subnets) {
    const Steering& port =
        ports_.emplace_back(local_->self(), own.address, settings.interface_index,
                            transmitter_.socket(!own.address.is_ipv4()), context.clock.now());
    watch(port.socket.descriptor.get());
  }
  watch(local_->fd());
  local_->set_network(*this);
  needs_end_burst = true;
}

// Receiving.

void UdpLink::poll(Demux& demux, Time now) {
  if (local_->self().inherited()) return;
  local_->poll(demux, now);
  if (receiver_.empty() && now >= next_read_) read_sockets(now);
  if (!receiver_.empty()) receive(demux, now);
}

// The sockets are read round-robin, so that none starves.
void UdpLink::read_sockets(Time now) {
  next_read_ = now < busy_until_ ? Time{} : now + kQuietReadInterval;
  if (router_.has_multicast()) [[unlikely]] {
    // Each call moves the descriptor that it reports to the back of the ready list.
    epoll_event event{};
    if (epoll_wait(epoll_.get(), &event, 1, 0) == 1 && event.data.ptr != nullptr &&
        receiver_.read(*static_cast<RxSocket*>(event.data.ptr)))
      return;
  }
  ports_.splice(ports_.end(), ports_, ports_.begin());
  for (Steering& port : ports_)
    if (receiver_.read(port.socket)) return;
}

[[gnu::flatten]] void UdpLink::receive(Demux& demux, Time now) {
  busy_until_ = now + kTimeUntilQuiet;
  next_read_ = {};
  uint32_t count = 0;
  for (; count != config::kBurst && !receiver_.empty(); ++count) {
    const UdpReceiver::Datagram datagram = receiver_.next();
    if (datagram.bytes.size() <= sizeof(wire::Bth) &&
        std::ranges::any_of(ports_, [&](Steering& port) { return port.take_probe(datagram); })) [[unlikely]]
      continue;
    wire::Packet packet;
    if (!receiver_.parse(datagram, packet)) continue;
    if (datagram.starts_run) diagnosis_.on_packet_from(datagram.source);
    const uint32_t number = QpTable::destination_number(packet);
    if (!context_.numbers.contains(number) || number == wire::kGsiQp || datagram.destination.is_multicast())
        [[unlikely]]
      steer(demux, packet, now);
    else if (admits(datagram.source))
      deliver(demux, packet, now);
  }
  if (count >= kStreamThreshold) stream_until_ = now + kStreamPause;
  if (std::exchange(has_forwarded_, false)) local_->on_empty_batch(now);
}

// Each process has its own peers=, so a packet for another group is passed on before that is checked. Any
// group can NAK an XRC request for an SRQ that nobody has.
[[gnu::noinline]] void UdpLink::steer(Demux& demux, const wire::Packet& packet, Time now) {
  const wire::Address destination = packet.ip().destination();
  if (destination.is_multicast()) {
    if (admits(packet.ip().source())) demux.deliver_multicast(packet, now);
  } else if (packet.bth().destination_qp() == wire::kGsiQp) {
    steer_mad(demux, packet, now);
  } else if (forward(packet, QpTable::destination_number(packet), now)) {
    for (Steering& port : ports_)
      if (port.socket.address == destination) port.on_misdirected(now);
  } else if (!admits(packet.ip().source())) {
    return;
  } else if (Demux::is_xrc_target_cnp(packet)) {
    demux.deliver_xrc_target_cnp(packet, now);
  } else if (packet.traits.has_xrceth) {
    deliver(demux, packet, now);
  } else {
    demux.drop(packet, LinkStat::rx_drop_unknown_qp);
  }
}

void UdpLink::steer_mad(Demux& demux, const wire::Packet& packet, Time now) {
  const cm::Mad* mad = mad_in(packet);
  if (mad == nullptr) return demux.drop(packet, LinkStat::rx_drop_unknown_qp);
  if (cm::Recipient::needs_broadcast(*mad)) {
    for (uint32_t slot = 0; slot < config::kQpBlocks; ++slot)
      if (const GroupId id = local_->self().table.owner_of(slot).id; id != 0 && slot_of(id) == slot)
        forward(packet, slot * NumberSpace::kBlockSize, now);
  } else {
    uint32_t number = context_.numbers.first();
    try_quietly([&] { number = local_->router().gsi_qp_for({}, cm::Recipient::of(*mad)); });
    if (forward(packet, number, now)) return;
  }
  on_forwarded(demux, packet, now);
}

// Returns false unless another group has the number.
bool UdpLink::forward(const wire::Packet& packet, uint32_t number, Time now) {
  Peer* owner = local_->router().owner_of(number);
  if (owner == nullptr || owner->id == local_->self().id()) return false;
  local_->forward(packet, *owner, now);
  has_forwarded_ = true;
  return true;
}

// Another host must not reach a listener on a loopback address.
void UdpLink::on_forwarded(Demux& demux, const wire::Packet& packet, Time now) {
  if (!admits(packet.ip().source())) return;
  diagnosis_.on_packet_from(packet.ip().source());
  if (packet.bth().destination_qp() != wire::kGsiQp) {
    if (context_.numbers.contains(QpTable::destination_number(packet))) return deliver(demux, packet, now);
    return demux.drop(packet, LinkStat::rx_drop_unknown_qp);
  }
  const cm::Mad* shared = mad_in(packet);
  if (shared == nullptr) return demux.drop(packet, LinkStat::rx_drop_unknown_qp);
  const cm::Mad mad = *shared;
  if (const wire::Address to = cm::Recipient::of(mad).ip; cm::is_wildcard(to) && !to.is_any())
    return demux.drop(packet, LinkStat::rx_drop_misaddressed);
  demux.cm_agent().sender_nonce = 0;
  demux.cm_agent().on_message(mad, packet.ip().source());
}

// The per-group number of QP1 is valid only in shared memory. A delayed ACK is queued first, because this
// packet may cause a later ACK, which must not overtake it.
inline void UdpLink::deliver(Demux& demux, const wire::Packet& packet, Time now) {
  if (packet.bth().destination_qp() == context_.numbers.first() + wire::kGsiQp) [[unlikely]]
    return demux.drop(packet, LinkStat::rx_drop_unknown_qp);
  if (ack_) [[unlikely]]
    release_ack();
  demux.deliver(packet, now, [&packet](const Path& path) {
    return path.egress == Egress::socket && path.matches_source(packet.ip());
  });
}

inline bool UdpLink::admits(const wire::Address& source) {
  if (source == admitted_) [[likely]]
    return true;
  if (settings_.is_peer(source)) {
    admitted_ = source;
    return true;
  }
  context_.stats.link.add(LinkStat::rx_drop_not_a_peer);
  diagnosis_.on_unknown_host(source);
  return false;
}

Link::Wait UdpLink::prepare_wait(Time now) {
  if (local_->self().inherited()) return local_->prepare_wait(now);
  end_burst(now, false);
  next_read_ = {};
  if (!receiver_.empty() || now < stream_until_) return {epoll_.number(), 0ns};
  const Wait local = local_->prepare_wait(now);
  const Time longest = transmitter_.empty() ? transport::kNever : kBlockedRetryInterval;
  return {epoll_.number(), std::min(local.timeout, longest)};
}

// Sending.

void UdpLink::send(std::span<const wire::TxPacket> packets, Time now) {
  const auto remote_count = static_cast<size_t>(std::ranges::count_if(packets, is_remote));
  if (remote_count == 0) return local_->send(packets, now);
  if (remote_count == packets.size()) {
    local_->on_empty_batch(now);
    return send_remote(packets, now);
  }
  std::array<wire::TxPacket, transport::Batch::kCapacity> sorted;
  std::ranges::partition_copy(packets, sorted.begin(), sorted.begin() + remote_count, is_remote);
  local_->send(std::span(sorted).subspan(remote_count, packets.size() - remote_count), now);
  send_remote(std::span(sorted).first(remote_count), now);
}

// As in TCP, an ACK is delayed only while the application keeps replying at once.
void UdpLink::send_remote(std::span<const wire::TxPacket> packets, Time now) {
  busy_until_ = now + kTimeUntilQuiet;
  next_read_ = {};
  if (settings_.delayed_ack == 0) return transmitter_.add(packets);
  const bool is_lone_ack = packets.size() == 1 && is_rc_ack(packets.front());
  const bool delays = is_lone_ack && replies_at_once_ && !ack_ && transmitter_.empty();
  replies_at_once_ = !is_lone_ack && (now <= ack_deadline_ || replies_at_once_);
  if (is_lone_ack) ack_deadline_ = now + kMaxAckDelay;
  if (delays) {
    ack_ = packets.front();
    return;
  }
  transmitter_.add(packets);
  if (ack_) release_ack();
}

void UdpLink::release_ack() {
  transmitter_.add({&*ack_, 1});
  ack_.reset();
}

void UdpLink::end_burst(Time now, bool in_poll) {
  if (ack_ && (!in_poll || now > ack_deadline_)) release_ack();
  if (!transmitter_.empty()) transmitter_.flush(now);
}

}  // namespace rdmapmd::roce
