#pragma once

#include <functional>
#include <list>

#include "roce/link.h"
#include "roce/shm/channel.h"
#include "roce/shm/directory.h"

namespace rdmapmd::roce {

// A writer stops sending while its ring has less room than this.
inline constexpr uint64_t kBatchRoom = uint64_t{transport::Batch::kCapacity} * Ring::kMaxRecord;
// Nothing signals that a full ring has drained, so a sleeping writer checks this often.
inline constexpr Time kFullRingInterval = std::chrono::microseconds(50);

// The channels between one slot and the device's other slots, whose owners may come and go at any time.
class Channels : NonMovable {
 public:
  // `on_reader_exit` is called with each slot whose owner has exited since open(). Throws Failure.
  Channels(const Directory& directory, Directory::Slot slot, uint64_t ring_capacity,
           std::function<void(uint32_t)> on_reader_exit = {});

  // True in a forked child, where the channels belong to the parent and must not be used.
  [[nodiscard]] bool inherited() const { return fork_generation_ != fork_generation(); }

  std::optional<TxChannel>& to(uint32_t slot) { return tx_[slot]; }
  // Opens a new channel to the slot. to() stays empty if nobody owns the slot. Throws std::bad_alloc.
  void open(uint32_t slot);
  // Calls open(), unless the channel already leads to the slot's current owner.
  void refresh(uint32_t slot);

  // Calls `read(channel, limit)` for each ring with data. It returns false if the ring is corrupt. When a
  // peer exits, its ring is first drained, and then `on_gone` is called with its SlotOwner.
  template <class Read, class Gone>
  void poll(Time now, Read read, Gone on_gone) {
    if (inherited()) return;
    if (now >= next_socket_check_) read_sockets(now);
    for (auto next = rx_.begin(); next != rx_.end();) {
      const auto channel = next++;
      const bool due = (channel->next_poll <= now || channel->ended) && channel->has_packets();
      const bool valid = !due || read(*channel, channel->ended ? UINT32_MAX : config::kBurst);
      if (valid && !(channel->ended && !channel->has_packets())) continue;
      const auto writer = channel->slot() ? std::optional(channel->writer()) : std::nullopt;
      RxChannel::reject(channel->fd());
      rx_.erase(channel);
      if (writer) on_gone(*writer);
    }
  }

  Link::Wait prepare_wait();
  // Any thread may call this. It wakes the group by connecting to its listener, which needs no eventfd.
  void wake() const {
    try_quietly([this] { std::ignore = directory_.connect(slot_.number); });
  }

 private:
  // The key of an epoll event is the address of an RxChannel, the slot of a TxChannel, or kListener.
  static constexpr uint64_t kListener = config::kMaxGroups + 1;
  bool watch(int fd, uint64_t key);
  void read_sockets(Time now);
  void accept_all();
  void end_superseded();
  void close_if_hung_up(uint32_t slot);

  const Directory& directory_;
  const unsigned fork_generation_ = fork_generation();
  const Directory::Slot slot_;
  const uint32_t nonce_ = arc4random();
  const uint64_t capacity_;
  const FileDescriptor epoll_;
  const std::function<void(uint32_t)> on_reader_exit_;
  Time next_socket_check_{};
  std::list<RxChannel> rx_;
  std::array<std::optional<TxChannel>, config::kMaxGroups + 1> tx_;  // no group has the last slot
};

}  // namespace rdmapmd::roce
