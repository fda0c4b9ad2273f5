#pragma once

#include <functional>
#include <list>

#include "roce/link.h"
#include "roce/shm/channel.h"
#include "roce/shm/directory.h"

namespace rdmapmd::roce {

// A writer holds back unless its ring has this room. Nothing signals that, so a sleeper looks this often.
inline constexpr uint64_t kBatchRoom = uint64_t{transport::Batch::kCapacity} * Ring::kMaxRecord;
inline constexpr Time kFullRingInterval = std::chrono::microseconds(50);

// The channels between one slot and the others of its device, which come and go.
class Channels : NonMovable {
 public:
  // `on_reader_exit` gets each slot whose owner has exited since open(). Throws Failure.
  Channels(const Directory& directory, Directory::Slot slot, uint64_t ring_capacity,
           std::function<void(uint32_t)> on_reader_exit = {});

  // They belong to the parent of this process.
  [[nodiscard]] bool inherited() const { return fork_generation_ != fork_generation(); }

  std::optional<TxChannel>& to(uint32_t slot) { return tx_[slot]; }
  // Leaves it empty if nobody has the slot. Throws std::bad_alloc.
  void open(uint32_t slot);
  // The same, unless the channel leads to the slot's present owner already.
  void refresh(uint32_t slot);

  // Gives each channel that has something to `read(channel, limit)`, which returns false if it is broken.
  // What a peer wrote before it went is still read. `on_gone` then gets its SlotOwner.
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
      RxChannel::refuse(channel->fd());
      rx_.erase(channel);
      if (writer) on_gone(*writer);
    }
  }

  Link::Wait prepare_wait();
  // Any thread. A call that says nothing needs no descriptor to be kept for it.
  void wake() const {
    try_quietly([this] { std::ignore = directory_.connect(slot_.number); });
  }

 private:
  // Events name what they are about by `key`: the address of an Inbound, or a slot, or kListener.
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
  std::array<std::optional<TxChannel>, config::kMaxGroups + 1> tx_;  // the last slot is nobody's
};

}  // namespace rdmapmd::roce
