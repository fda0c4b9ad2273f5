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
  [[nodiscard]] bool inherited() const { return generation_ != fork_generation(); }

  std::optional<Outbound>& to(uint32_t slot) { return outbound_[slot]; }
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
    for (auto next = inbound_.begin(); next != inbound_.end();) {
      const auto channel = next++;
      const bool due = (channel->resting_until <= now || channel->ended) && channel->has_packets();
      const bool sound = !due || read(*channel, channel->ended ? UINT32_MAX : config::kBurst);
      if (sound && !(channel->ended && !channel->has_packets())) continue;
      const auto writer = channel->slot() ? std::optional(channel->writer()) : std::nullopt;
      Inbound::refuse(channel->fd());
      inbound_.erase(channel);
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
  const unsigned generation_ = fork_generation();
  const Directory::Slot slot_;
  const uint32_t nonce_ = arc4random();
  const uint64_t capacity_;
  const Descriptor epoll_;
  const std::function<void(uint32_t)> on_reader_exit_;
  Time next_socket_check_{};
  std::list<Inbound> inbound_;
  std::array<std::optional<Outbound>, config::kMaxGroups + 1> outbound_;  // the last slot is nobody's
};

}  // namespace rdmapmd::roce
