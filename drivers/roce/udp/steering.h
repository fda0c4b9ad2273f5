#pragma once

#include "roce/shm/member.h"
#include "roce/udp/receiver.h"

namespace rdmapmd::roce {

// One poll group's share of port 4791 on one address. The sockets of all groups, in all of the user's
// processes, form one SO_REUSEPORT group, so none of them is the owner. A classic BPF program chooses the
// socket by the packet's QP number.
//
// The program selects a socket by its index in the SO_REUSEPORT group. The kernel does not report that index,
// and changes it when another socket closes. So a group learns its index from probes, which the program sends
// to each index in turn. Until the program is right again, groups forward each other's packets through their
// rings.
class Steering : NonMovable {
 public:
  using Time = transport::Time;

  // `prober` is a socket from which to send. Throws Failure.
  Steering(const Member& self, const wire::Address& own, uint32_t interface, const FileDescriptor& prober,
           Time now);

  // Returns false unless the datagram is a probe.
  bool take_probe(const UdpReceiver::Datagram& datagram);
  // A packet for another group has come to this one.
  void on_misdirected(Time now) {
    if (now.count() >= shared_.next_round_ns.load(std::memory_order_relaxed)) send_probes(now);
  }

  RxSocket socket;

 private:
  struct SocketIndex {
    GroupId group;
    uint32_t index;
  };
  struct Shared {
    std::array<std::atomic<SocketIndex>, kSlots> socket_indexes;  // by slot
    std::atomic<uint32_t> changes, rounds;
    std::atomic<int64_t> next_round_ns;
  };

  [[nodiscard]] uint32_t count_groups(bool only_living) const;
  void bind_port();
  void send_probes(Time now);
  void attach_program() const;

  const Member& self_;
  const cm::SocketAddress address_;
  const FileDescriptor& prober_;
  const std::unique_ptr<Segment> segment_;
  Shared& shared_;
  uint32_t round_ = 0;
};

}  // namespace rdmapmd::roce
