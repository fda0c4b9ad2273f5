#pragma once

#include "roce/group_context.h"
#include "roce/udp/socket.h"
#include "wire/frame.h"

namespace rdmapmd::roce {

// A socket that receives RoCEv2 for one unicast or multicast address.
struct RxSocket {
  // It shares the port with the user's other such sockets, and is not yet bound. Throws Failure.
  explicit RxSocket(const wire::Address& own);

  wire::Address address;
  FileDescriptor descriptor;
  uint32_t drops = 0;      // the kernel's count, as last seen
  uint32_t last_size = 0;  // of the buffer that the last read ended with, or 0 if it found none
};

// Reads datagrams, and turns them into packets with the IP header that the socket has taken off. A run of
// datagrams from one sender may come as a single buffer (UDP_GRO).
class UdpReceiver : NonMovable {
 public:
  // `missed` counts what the kernel dropped because a socket's buffer was full.
  UdpReceiver(GroupContext& context, std::atomic<uint64_t>& missed) : context_(context), missed_(missed) {}

  [[nodiscard]] bool empty() const { return next_message_ == message_count_; }
  // Reads what the socket has, if all earlier datagrams are taken. Returns true if it had any.
  bool read(RxSocket& socket);

  // The next datagram, which is valid until the next call. The receiver must not be empty.
  struct Datagram {
    wire::Address source, destination;
    std::span<uint8_t> bytes;
    bool starts_run;
  };
  Datagram next();
  // Parses the latest datagram and checks its ICRC. Returns false, and counts the cause, if it is not a valid
  // RoCE packet.
  bool parse(const Datagram& datagram, wire::Packet& packet);

 private:
  static constexpr size_t kMaxMessages = 8;

  struct Message {
    sockaddr_storage from;
    alignas(cmsghdr) std::array<uint8_t, 4 * CMSG_SPACE(sizeof(int))> control;
    // Each datagram's headers are written in front of it, over the end of the previous datagram.
    alignas(kCacheLine) std::array<uint8_t, 2 * kCacheLine> headroom;
    std::array<uint8_t, UINT16_MAX + 1> bytes;
  };

  void start_message();
  bool check_icrc(wire::Packet& packet, std::span<uint8_t> ip);

  GroupContext& context_;
  std::atomic<uint64_t>& missed_;
  const wire::IcrcKernel& icrc_ = wire::icrc_kernels().front();
  wire::Address source_{}, destination_{};
  wire::Route route_;
  uint32_t next_message_ = 0, message_count_ = 0;
  uint32_t offset_ = 0, segment_size_ = 0;
  uint16_t next_ip_id_ = 0;
  std::array<mmsghdr, kMaxMessages> headers_;
  std::array<iovec, kMaxMessages> buffers_;
  std::array<Message, kMaxMessages> messages_;
};

}  // namespace rdmapmd::roce
