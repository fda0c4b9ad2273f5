#pragma once

#include "roce/group_context.h"
#include "roce/path.h"
#include "roce/udp/diagnosis.h"
#include "roce/udp/settings.h"
#include "roce/udp/socket.h"

namespace rdmapmd::roce {

// Sends a poll group's packets to other hosts. Those of a burst leave in one system call, and a run of one
// size to one host passes through the kernel as a single buffer (UDP_SEGMENT).
//
// The sockets have source ports of their own, so the ICMP errors for a group's packets come to that group.
class UdpTransmitter : NonMovable {
 public:
  // `refused` counts the packets that the kernel would not send. Throws Failure.
  UdpTransmitter(GroupContext& context, const UdpSettings& settings, Diagnosis& diagnosis,
                 std::atomic<uint64_t>& refused);

  // A route must have this as its UDP source port, since the ICRC covers it.
  [[nodiscard]] uint16_t source_port(bool v6) const { return ports_[v6 ? 1 : 0]; }
  [[nodiscard]] const FileDescriptor& socket(bool v6) const { return sockets_[v6 ? 1 : 0]; }

  [[nodiscard]] bool empty() const { return first_message_ == message_count_; }
  // Returns true if there is room for a batch and one packet more.
  bool make_room(Time now) {
    if (!has_room()) flush(now);
    return has_room();
  }
  // Copies at most a batch of packets.
  void add(std::span<const wire::TxPacket> packets);
  // Sends as much as fits in the sockets' buffers. Once they have been full for kStallLimit, the rest is
  // dropped.
  void flush(Time now);
  // Passes the socket's error queue to the Diagnosis. Returns true if it held any ICMP errors.
  bool read_errors(bool v6);

 private:
  static constexpr uint32_t kMaxPackets = 256, kMaxMessages = 128;
  static constexpr size_t kMaxFrame = 4096 + 3 * kCacheLine;
  static constexpr size_t kArenaSize = 3 * transport::Batch::kCapacity * kMaxFrame;

  // The datagrams of one sendmsg(). All but the last have the same size.
  struct Message {
    wire::Address to;
    uint8_t traffic_class, hop_limit;
    bool is_closed;
    uint16_t segment_size, first_packet, packets;
    uint32_t bytes;
  };
  // The storage that a msghdr's msg_name and msg_control point to.
  struct NameAndControl {
    sockaddr_storage name;
    alignas(cmsghdr) std::array<uint8_t, 3 * CMSG_SPACE(sizeof(int))> control;
  };

  [[nodiscard]] bool has_room() const {
    constexpr uint32_t kNeeded = transport::Batch::kCapacity + 1;
    return packet_count_ + kNeeded <= kMaxPackets && message_count_ + kNeeded <= kMaxMessages &&
           arena_used_ + kNeeded * kMaxFrame <= kArenaSize;
  }
  Message& message_for(const wire::IpHeader& ip, uint16_t size);
  msghdr header_of(const Message& message, NameAndControl& storage);
  int send_some();
  void on_refused(const Message& message, int error);

  GroupContext& context_;
  const UdpSettings& settings_;
  Diagnosis& diagnosis_;
  std::atomic<uint64_t>& refused_;
  const wire::IcrcKernel& icrc_ = wire::icrc_kernels().front();
  std::array<FileDescriptor, 2> sockets_;  // for IPv4 and IPv6
  std::array<uint16_t, 2> ports_{};
  uint16_t max_segments_ = 64;  // UDP_MAX_SEGMENTS of the older kernels
  Time blocked_since_ = transport::kNever;
  uint32_t first_message_ = 0, message_count_ = 0, packet_count_ = 0;
  size_t arena_used_ = 0;
  std::array<Message, kMaxMessages> messages_;
  std::array<iovec, kMaxPackets> datagrams_;
  // Whole frames, since the ICRC covers the headers that the kernel will make.
  alignas(kCacheLine) std::array<uint8_t, kArenaSize> arena_;
};

}  // namespace rdmapmd::roce
