// Completion channels that peers make readable themselves, as an HCA's interrupt would.
#pragma once

#include <bit>
#include <vector>

#include "rdmadev/driver.h"
#include "roce/shm/device_area.h"
#include "roce/shm/member.h"

namespace rdmapmd::roce {

// An allocator of small integers. give_back() allocates no memory.
class IndexPool {
 public:
  explicit IndexPool(uint32_t first) : end_(first) {}

  // Throws std::bad_alloc.
  uint32_t take() {
    if (free_.empty()) {
      free_.reserve(std::bit_ceil(end_ + 1));
      return end_++;
    }
    const uint32_t index = free_.back();
    free_.pop_back();
    return index;
  }
  void give_back(uint32_t index) { free_.push_back(index); }
  [[nodiscard]] uint32_t end() const { return end_; }

 private:
  uint32_t end_;
  std::vector<uint32_t> free_;
};

// The channel's descriptor is a WakeSocket that holds one datagram at most. Peer::signal_channel() is the
// other end.
class ShmCompChannel final : public CompChannel {
 public:
  // Throws Failure.
  ShmCompChannel(rdmapmd::Device& owner, const Directory& directory, DeviceArea& area, uint64_t cookie,
                 IndexPool& indexes);
  ~ShmCompChannel() override;

  [[nodiscard]] int fd() const override { return socket_.socket().number(); }
  void signal() override;
  bool receive(bool may_block) override;
  bool mask() override;
  void reset() override;

  // The channel's index in DeviceArea::channels.
  [[nodiscard]] uint32_t index() const { return index_; }

 private:
  static WakeSocket bind_socket(const Directory& directory, WakeSocket::Address& address);
  [[nodiscard]] bool is_readable() const;

  WakeSocket::Address address_;
  const WakeSocket socket_;
  IndexPool& indexes_;
  const uint32_t index_;
  ChannelState& state_;
  const unsigned fork_generation_ = fork_generation();
};

// Tells a poll group's peers which of its CQs are armed, and which CQs each QP uses.
class SharedArming : NonMovable {
 public:
  using Time = transport::Time;

  explicit SharedArming(const Member& self) : self_(self) {}

  // Returns the index of a new CQ that has a channel. Throws std::bad_alloc.
  uint32_t add_cq() { return indexes_.take(); }
  void remove_cq(uint32_t cq);
  void set_cqs(uint32_t qp_index, uint32_t receive_cq, uint32_t send_cq);

  void arm(uint32_t cq, const CompChannel& channel, bool solicited_only);
  void disarm(uint32_t cq);

  // True while the application keeps arming CQs. The application's thread then receives the packets for those
  // CQs, so the group's thread need not be woken for them.
  bool is_busy(Time now);
  // Clears Inbox::has_armed_cqs once no CQ is armed or has been lately, so that writers stop checking our CQs
  // after each batch.
  void on_timer();

 private:
  const Member& self_;
  IndexPool indexes_{1};
  uint32_t armed_ = 0;
  bool was_armed_ = false;  // since the last is_busy()
  Time busy_until_{};
};

}  // namespace rdmapmd::roce
