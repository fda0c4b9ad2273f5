#include "roce/udp/transmitter.h"

#include <linux/errqueue.h>
#include <linux/filter.h>

namespace rdmapmd::roce {
namespace {

constexpr uint32_t kMaxMessageBytes = UINT16_MAX - sizeof(wire::Ipv6) - sizeof(wire::Udp);

// The socket is not connected and forbids fragments. Linux then gives a message's first datagram the IPv4
// identification 0, and counts up from there (ip_select_ident_segs() and inet_gso_segment()).
FileDescriptor make_tx_socket(const wire::Address& own, uint32_t interface) {
  FileDescriptor socket = make_udp_socket(own);
  sock_filter drop_all = BPF_STMT(BPF_RET | BPF_K, 0);
  set_option(socket, SOL_SOCKET, SO_ATTACH_FILTER, sock_fprog{1, &drop_all}, "close a socket to input");
  const std::string_view purpose = "set up a socket for sending";
  if (own.is_ipv4()) {
    set_option(socket, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO, purpose);
    set_option(socket, IPPROTO_IP, IP_RECVERR, 1, purpose);
    set_option(socket, IPPROTO_IP, IP_MULTICAST_IF, ip_mreqn{.imr_ifindex = static_cast<int>(interface)},
               purpose);
  } else {
    set_option(socket, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO, purpose);
    set_option(socket, IPPROTO_IPV6, IPV6_DONTFRAG, 1, purpose);
    set_option(socket, IPPROTO_IPV6, IPV6_RECVERR, 1, purpose);
    set_option(socket, IPPROTO_IPV6, IPV6_MULTICAST_IF, interface, purpose);
  }
  checked(bind_to(socket, {own, 0, interface}) ? 0 : -1, "bind a socket for sending");
  return socket;
}

}  // namespace

UdpTransmitter::UdpTransmitter(GroupContext& context, const UdpSettings& settings, Diagnosis& diagnosis,
                               std::atomic<uint64_t>& refused)
    : context_(context), settings_(settings), diagnosis_(diagnosis), refused_(refused) {
  for (const Subnet& own : settings.subnets) {
    const size_t index = own.address.is_ipv4() ? 0 : 1;
    sockets_[index] = make_tx_socket(own.address, settings.interface_index);
    sockaddr_storage bound{};
    socklen_t size = sizeof bound;
    checked(getsockname(sockets_[index].get(), reinterpret_cast<sockaddr*>(&bound), &size), "name a socket");
    ports_[index] = cm::SocketAddress::of(reinterpret_cast<const sockaddr&>(bound)).port;
  }
}

inline UdpTransmitter::Message& UdpTransmitter::message_for(const wire::IpHeader& ip, uint16_t size) {
  const wire::Address to = ip.destination();
  if (!empty()) {
    Message& last = messages_[message_count_ - 1];
    if (!last.is_closed && size <= last.segment_size && last.bytes + size <= kMaxMessageBytes &&
        last.to == to && last.traffic_class == ip.traffic_class() && last.hop_limit == ip.hop_limit())
      return last;
  }
  return messages_[message_count_++] = {
             to, ip.traffic_class(), ip.hop_limit(), false, size, static_cast<uint16_t>(packet_count_)};
}

[[gnu::flatten]] void UdpTransmitter::add(std::span<const wire::TxPacket> packets) {
  std::array<uint8_t*, transport::Batch::kCapacity> frames{};
  std::array<uint16_t, transport::Batch::kCapacity> ip_ids{};
  uint64_t bytes = 0;
  for (size_t i = 0; i < packets.size(); ++i) {
    const wire::Route& route = *packets[i].route;
    const size_t frame_size = wire::frame_size(packets[i]);
    const auto size = static_cast<uint16_t>(frame_size - route.size());
    Message& message = message_for(route.ip(), size);
    ip_ids[i] = route.ip().is_v6() ? 0 : message.packets;
    message.bytes += size;
    message.is_closed =
        ++message.packets == max_segments_ || size != message.segment_size || message.to.is_multicast();
    frames[i] = &arena_[arena_used_];
    datagrams_[packet_count_++] = {frames[i] + route.size(), size};
    arena_used_ += (frame_size + kCacheLine - 1) & -kCacheLine;
    bytes += frame_size;
  }
  wire::write_frames(packets, frames.data(), ip_ids.data(), icrc_);
  context_.stats.link.add(LinkStat::tx_frames, packets.size());
  context_.stats.link.add(LinkStat::tx_bytes, bytes);
  if (context_.tap.show == nullptr) return;
  for (size_t i = 0; i < packets.size(); ++i) {
    if (!packets[i].route->ip().is_v6()) view<wire::Ipv4UdpHeaders>(frames[i]).ip.update_checksum();
    context_.tap.show(context_.tap.context, frames[i], wire::frame_size(packets[i]));
  }
}

msghdr UdpTransmitter::header_of(const Message& message, NameAndControl& storage) {
  storage.name = cm::SocketAddress{message.to, wire::kRocePort, settings_.interface_index}.to_storage();
  size_t used = 0;
  const auto add_control = [&](int level, int type, auto value) {
    auto* control = new (&storage.control[used]) cmsghdr{CMSG_LEN(sizeof value), level, type};
    std::memcpy(CMSG_DATA(control), &value, sizeof value);
    used += CMSG_SPACE(sizeof value);
  };
  const bool v4 = message.to.is_ipv4();
  add_control(v4 ? IPPROTO_IP : IPPROTO_IPV6, v4 ? IP_TOS : IPV6_TCLASS, int{message.traffic_class});
  add_control(v4 ? IPPROTO_IP : IPPROTO_IPV6, v4 ? IP_TTL : IPV6_HOPLIMIT, int{message.hop_limit});
  if (message.packets > 1) add_control(SOL_UDP, UDP_SEGMENT, message.segment_size);
  return {&storage.name,   size_of(storage.name),  &datagrams_[message.first_packet],
          message.packets, storage.control.data(), used};
}

// Sends the first messages that are of one version of IP. Returns 0, or the errno if it sent none.
int UdpTransmitter::send_some() {
  constexpr uint32_t kMaxPerCall = 32;
  std::array<mmsghdr, kMaxPerCall> headers;
  std::array<NameAndControl, kMaxPerCall> storage;
  const bool v4 = messages_[first_message_].to.is_ipv4();
  uint32_t count = 0;
  for (; count < std::min(kMaxPerCall, message_count_ - first_message_); ++count) {
    const Message& message = messages_[first_message_ + count];
    if (message.to.is_ipv4() != v4) break;
    headers[count].msg_hdr = header_of(message, storage[count]);
  }
  const int sent = sendmmsg(socket(!v4).get(), headers.data(), count, 0);
  if (sent < 0) return errno;
  first_message_ += static_cast<uint32_t>(sent);
  blocked_since_ = transport::kNever;
  return 0;
}

// An ICMP error for an earlier packet fails the next send, which is then tried again.
void UdpTransmitter::flush(Time now) {
  constexpr int kMaxTries = 4;
  for (int tries = 0; !empty();) {
    const Message& message = messages_[first_message_];
    const int error = send_some();
    if (error == 0) continue;
    if (error == EAGAIN) {
      blocked_since_ = std::min(blocked_since_, now);
      if (now - blocked_since_ < kStallLimit) return;
    } else if (read_errors(!message.to.is_ipv4()) && ++tries < kMaxTries) {
      continue;
    }
    on_refused(message, error);
    ++first_message_;
    tries = 0;
  }
  first_message_ = message_count_ = packet_count_ = 0;
  arena_used_ = 0;
}

// Before Linux 6.11 segmentation needs the interface's checksum offload, and gives EIO without. A segment
// that is too large for the path gives EINVAL or EMSGSIZE.
void UdpTransmitter::on_refused(const Message& message, int error) {
  if (error == EAGAIN || error == ENOBUFS)
    return context_.stats.link.add(LinkStat::tx_drop_port_stalled, message.packets);
  refused_ += message.packets;
  if (error == EIO && message.packets > 1)
    max_segments_ = 1;
  else
    diagnosis_.on_error(message.to, error == EINVAL && message.packets > 1 ? EMSGSIZE : error, 0);
}

bool UdpTransmitter::read_errors(bool v6) {
  bool had_icmp = false;
  for (;;) {
    sockaddr_storage to{};
    alignas(cmsghdr) std::array<uint8_t, 256> control;
    msghdr header{&to, sizeof to, nullptr, 0, control.data(), control.size()};
    if (recvmsg(socket(v6).get(), &header, MSG_ERRQUEUE) < 0) return had_icmp;
    const cmsghdr* first = CMSG_FIRSTHDR(&header);
    if (first == nullptr || header.msg_namelen == 0) continue;
    sock_extended_err error{};
    std::memcpy(&error, CMSG_DATA(first), sizeof error);
    had_icmp |= error.ee_origin != SO_EE_ORIGIN_LOCAL;
    diagnosis_.on_error(cm::SocketAddress::of(reinterpret_cast<const sockaddr&>(to)).ip,
                        static_cast<int>(error.ee_errno), error.ee_errno == EMSGSIZE ? error.ee_info : 0);
  }
}

}  // namespace rdmapmd::roce
