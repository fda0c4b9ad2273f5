#include "roce/udp/receiver.h"

namespace rdmapmd::roce {
namespace {

template <class Visit>
void for_each_control(msghdr& header, Visit visit) {
  for (cmsghdr* each = CMSG_FIRSTHDR(&header); each != nullptr; each = CMSG_NXTHDR(&header, each)) {
    uint32_t value = *CMSG_DATA(each);
    if (each->cmsg_len == CMSG_LEN(sizeof value)) std::memcpy(&value, CMSG_DATA(each), sizeof value);
    visit(std::pair<int, int>(each->cmsg_level, each->cmsg_type), value);
  }
}

}  // namespace

RxSocket::RxSocket(const wire::Address& own) : address(own), descriptor(make_udp_socket(own)) {
  const auto turn_on = [this](int level, int name) {
    set_option(descriptor, level, name, 1, "set up a socket for receiving");
  };
  turn_on(SOL_SOCKET, own.is_multicast() ? SO_REUSEADDR : SO_REUSEPORT);
  turn_on(SOL_SOCKET, SO_RXQ_OVFL);
  turn_on(SOL_UDP, UDP_GRO);
  if (own.is_ipv4()) {
    turn_on(IPPROTO_IP, IP_RECVTOS);
    turn_on(IPPROTO_IP, IP_RECVTTL);
  } else {
    turn_on(IPPROTO_IPV6, IPV6_RECVTCLASS);
    turn_on(IPPROTO_IPV6, IPV6_RECVHOPLIMIT);
    turn_on(SOL_UDP, UDP_NO_CHECK6_RX);  // RoCEv2 allows a UDP checksum of 0
  }
}

// A socket that was empty is unlikely to have a second buffer, and asking for one would delay the first.
// Large buffers are read only two at a time, so that they are still in the cache when they are taken.
bool UdpReceiver::read(RxSocket& socket) {
  constexpr uint32_t kLarge = 16 << 10;
  const uint32_t wanted = socket.last_size == 0 ? 1 : socket.last_size >= kLarge ? 2 : kMaxMessages;
  for (size_t i = 0; i < wanted; ++i) {
    Message& message = messages_[i];
    buffers_[i] = {message.bytes.data(), message.bytes.size()};
    headers_[i].msg_hdr = {&message.from,          sizeof message.from,   &buffers_[i], 1,
                           message.control.data(), message.control.size()};
  }
  const int count = recvmmsg(socket.descriptor.get(), headers_.data(), wanted, 0, nullptr);
  socket.last_size = count > 0 ? headers_[static_cast<size_t>(count) - 1].msg_len : 0;
  if (count <= 0) return false;
  next_message_ = offset_ = 0;
  message_count_ = static_cast<uint32_t>(count);
  destination_ = socket.address;
  for_each_control(headers_[message_count_ - 1].msg_hdr, [&](std::pair<int, int> type, uint32_t value) {
    if (type == std::pair(SOL_SOCKET, SO_RXQ_OVFL)) missed_ += value - std::exchange(socket.drops, value);
  });
  return true;
}

void UdpReceiver::start_message() {
  const auto from = cm::SocketAddress::of(reinterpret_cast<const sockaddr&>(messages_[next_message_].from));
  wire::Route::Options options{.source_port = from.port};
  segment_size_ = headers_[next_message_].msg_len;
  for_each_control(headers_[next_message_].msg_hdr, [&](std::pair<int, int> type, uint32_t value) {
    using Type = std::pair<int, int>;
    if (type == Type(SOL_UDP, UDP_GRO)) segment_size_ = value;
    if (type == Type(IPPROTO_IP, IP_TOS) || type == Type(IPPROTO_IPV6, IPV6_TCLASS))
      options.type_of_service = static_cast<uint8_t>(value);
    if (type == Type(IPPROTO_IP, IP_TTL) || type == Type(IPPROTO_IPV6, IPV6_HOPLIMIT))
      options.time_to_live = static_cast<uint8_t>(value);
  });
  source_ = from.ip;
  route_ = {{{}, source_.ipv4(), source_}, destination_, options};
  next_ip_id_ = 0;
}

UdpReceiver::Datagram UdpReceiver::next() {
  const bool starts_run = offset_ == 0;
  if (starts_run) start_message();
  const uint32_t size = headers_[next_message_].msg_len;
  const std::span bytes(&messages_[next_message_].bytes[offset_], std::min(segment_size_, size - offset_));
  offset_ += segment_size_;
  if (offset_ >= size) {
    offset_ = 0;
    ++next_message_;
  }
  return {source_, destination_, bytes, starts_run};
}

bool UdpReceiver::parse(const Datagram& datagram, wire::Packet& packet) {
  Counters<LinkStat>& stats = context_.stats.link;
  const std::span frame(datagram.bytes.data() - route_.size(), route_.size() + datagram.bytes.size());
  const std::span ip = frame.subspan(sizeof(wire::Ethernet));
  route_.write(frame.data(), frame.size());
  const wire::FrameKind kind =
      wire::parse_ip_packet(ip, route_.size() - sizeof(wire::Ethernet), icrc_, packet);
  const bool is_intact = kind == wire::FrameKind::roce && check_icrc(packet, ip);
  stats.add(LinkStat::rx_frames);
  stats.add(LinkStat::rx_bytes, frame.size());
  if (context_.tap.show != nullptr) [[unlikely]]
    context_.tap.show(context_.tap.context, frame.data(), frame.size());
  if (kind != wire::FrameKind::roce)
    stats.add(kind == wire::FrameKind::wrong_pkey ? LinkStat::rx_drop_pkey : LinkStat::rx_drop_malformed);
  else if (!is_intact)
    context_.stats.transport.add(transport::Stat::rx_drop_icrc);
  return is_intact;
}

// The ICRC covers the IPv4 identification, which a UDP socket does not report. The first guess is that it
// counts up from 0 within a GRO buffer, as ours does. If that fails, it is solved for from the ICRC.
bool UdpReceiver::check_icrc(wire::Packet& packet, std::span<uint8_t> ip) {
  const bool v4 = destination_.is_ipv4();
  auto& header = view<wire::Ipv4>(ip.data());
  if (v4) header.id = next_ip_id_;
  const size_t size = ip.size() - wire::kIcrcSize;
  uint32_t difference = 0;
  std::memcpy(&difference, &ip[size], sizeof difference);
  difference ^= icrc_.compute(ip.data(), size);
  packet.icrc = nullptr;
  if (!v4) return difference == 0;
  const auto correction = difference != 0 ? wire::solve_ip_id(difference, size) : uint16_t{0};
  next_ip_id_ ^= correction.value_or(0);
  header.id = next_ip_id_++;
  if (packet.traits.service == wire::Service::ud || context_.tap.show != nullptr) header.update_checksum();
  return correction.has_value();
}

}  // namespace rdmapmd::roce
