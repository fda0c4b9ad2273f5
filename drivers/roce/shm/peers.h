#pragma once

#include <list>

#include "roce/shm/peer.h"

namespace rdmapmd::roce {

// The peers that one poll group knows of, and the means to notice that one has gone.
//
// The first few are watched through a socket that hangs up, which costs nothing while they live. The rest are
// probed on a timer, so that the number of descriptors is bounded, and running out of them does no harm.
class Peers : NonMovable {
 public:
  using Time = transport::Time;

  // Throws Failure.
  Peers(const Member& self, transport::Scheduler& scheduler);

  // Returns the living owner of a QP number or an XRC SRQ number, or null. Throws Failure.
  Peer* owner_of(uint32_t number) {
    const GroupTable::Owner owner = self_.table.owner_of(NumberSpace::block_of(number));
    Peer* known = by_slot_[slot_of(owner.id)].get();
    return known != nullptr && known->id == owner.id ? known : add_peer(owner);
  }
  // Makes sure that take_gone() reports the writer of a record once it has gone, even if it has gone already.
  void watch(GroupId id) {
    if (const Peer* known = by_slot_[slot_of(id)].get(); known == nullptr || known->id != id) [[unlikely]]
      add_writer(id);
  }
  // Asks the kernel now, instead of waiting for a hang-up or the next probe.
  bool is_alive(const Peer& peer) const;

  // This is readable when the group has been woken, or a peer has gone.
  [[nodiscard]] int fd() const { return epoll_.number(); }
  // Returns true if the group has been woken.
  bool read_sockets();
  // If the timer is due, probes some of the unwatched peers, and releases idle rings.
  void run_timer(Time now);
  // The longest that the group may sleep.
  [[nodiscard]] Time max_sleep(Time now) const;

  // The peers that have gone since the last call. Their QPs have stopped sending, but their last packets may
  // still be in the rings.
  [[nodiscard]] bool any_gone() const { return !gone_.empty(); }
  std::list<std::unique_ptr<Peer>> take_gone() { return std::exchange(gone_, {}); }

  PeerLists lists;

 private:
  Peer* add_peer(GroupTable::Owner owner);
  void add_writer(GroupId id);
  bool start_watching(Peer& peer);
  void remove(uint32_t slot);

  const Member& self_;
  transport::Scheduler& scheduler_;
  const FileDescriptor epoll_;
  std::array<std::unique_ptr<Peer>, kSlots> by_slot_;
  // There is a spare node for each peer, so that moving it to `gone_` allocates nothing.
  std::list<std::unique_ptr<Peer>> gone_, spare_;
  uint32_t watched_ = 0;
  uint32_t unwatched_ = 0;
  uint32_t removals_ = 0;
  uint32_t next_probe_ = 0;  // a slot
  Time next_timer_{};
};

}  // namespace rdmapmd::roce
