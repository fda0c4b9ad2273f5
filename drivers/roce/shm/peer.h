#pragma once

#include "roce/path.h"
#include "roce/shm/member.h"
#include "roce/shm/remote_memory.h"
#include "roce/shm/ring_writer.h"
#include "roce/shm/transfer_policy.h"
#include "roce/stats.h"

namespace rdmapmd::roce {

class Peer;

// The peers for which one poll group has work pending: a batch to publish, or a deadline.
struct PeerLists {
  Peer* in_batch = nullptr;  // a chain of those whose ring is acquired
  List<Peer> waiting;        // those with a deadline()
};

// The sender's state for one destination poll group, which may be the sender's own. It is also the
// back-pressure of the QPs that send there, and is open while it has a ring with room for a batch.
class Peer final : public transport::BackPressure, public ListNode<Peer> {
 public:
  using Time = transport::Time;

  // The peer has no inbox if it has gone already. Throws Failure.
  Peer(GroupTable::Owner owner, const Member& self, PeerLists& lists);
  ~Peer() override;

  [[nodiscard]] bool has_inbox() const { return segment_ != nullptr; }
  [[nodiscard]] Inbox& inbox() const { return *inbox_; }
  [[nodiscard]] const Inbox::Description& description() const { return description_; }
  [[nodiscard]] uint32_t index_of(uint32_t qp) const {
    return NumberSpace::index_from(slot_of(id) * NumberSpace::kBlockSize, qp);
  }

  // Sending packets. Between try_open() and end_batch() the peer is in PeerLists::in_batch.

  bool try_open(Time now) override;
  // Returns null if there is no room.
  RingWriter* writer(Time now) {
    if (!open && !try_open(now)) [[unlikely]]
      return nullptr;
    join_batch();
    return &*writer_;
  }
  // Publishes the batch, and returns the next peer of the chain. Follow it with wake().
  Peer* end_batch() {
    in_batch_ = false;
    open = writer_->publish();
    return next_in_batch_;
  }
  // Wakes the peer's thread if it sleeps. Unless `urgently`, a short sleep is not ended.
  void wake(bool urgently, Time now) {
    if (const Inbox::Sleep sleep = inbox_->sleep.load(std::memory_order_relaxed);
        sleep.serial != 0 && (urgently || sleep.is_short == 0)) [[unlikely]]
      send_wake_up(sleep, now);
  }
  // Makes the completion channel of one of the peer's CQs readable, if the CQ is armed for the last batch.
  void signal_channel(uint32_t cq, bool solicited);
  void release_idle_ring() { open = open && !writer_->release_if_idle(); }

  // True if the peer has read nothing for so long that datagrams to it should be dropped.
  [[nodiscard]] bool is_stalled(Time now) const { return now - blocked_since_ > kStallLimit; }
  // True if either end waits for the other to read, or if the peer has not read what was written before the
  // last call with this `mark`.
  bool is_paused(uint64_t& mark) const;

  // Direct transfers.

  // Finds out once whether the peer's memory can be reached. Throws Failure.
  void try_to_reach(KeyCache& keys);
  // Returns null if the peer's memory cannot be reached.
  RemoteMemory* memory() { return memory_ && memory_->is_usable() ? &*memory_ : nullptr; }
  bool prefers_direct(uint32_t posted, Time now) {
    return policy.prefers_direct(posted, inbox_->is_polling.load(std::memory_order_relaxed) != 0, now) ||
           blocked_since_ != transport::kNever;
  }
  void recall_if_unread(Time now) {
    if (recall_at_ != transport::kNever) return;
    waiting_since_ = now;
    recall_at_ = now + kMinInterval;
    lists_.waiting.push_back(*this);
  }

  // Nothing signals that a ring has been read, so a peer in PeerLists::waiting is checked on each poll, and
  // at its deadline at the latest. check() takes it off the list when it has no more to wait for.
  [[nodiscard]] Time deadline() const { return std::min(retry_at_, recall_at_); }
  void check(transport::Scheduler& scheduler, Counters<LinkStat>& stats, Time now);

  const GroupId id;
  List<Path> paths;  // of the connected QPs
  TransferPolicy policy;
  FileDescriptor watch;  // hangs up when the peer has gone. Only some peers have one: see Peers.

 private:
  static constexpr Time kMinInterval = std::chrono::microseconds(50);

  void join_batch() {
    if (!std::exchange(in_batch_, true)) next_in_batch_ = std::exchange(lists_.in_batch, this);
  }
  void send_wake_up(Inbox::Sleep sleep, Time now);
  void set_blocked_bit(bool blocked);
  static Time next_check(Time since, Time now);
  bool recall(Counters<LinkStat>& stats, Time now);
  DeviceArea* device_area();

  Inbox* inbox_ = nullptr;
  PeerLists& lists_;
  Peer* next_in_batch_ = nullptr;
  bool in_batch_ = false;
  bool has_blocked_bit_ = false;
  bool owes_wake_up_ = false;
  bool tried_to_reach_ = false;
  std::optional<RingWriter> writer_;
  // The time from which there has been no room, and the reader has not moved from `blocked_mark_`.
  Time blocked_since_ = transport::kNever, retry_at_ = transport::kNever;
  uint64_t blocked_mark_ = 0;
  Time waiting_since_{}, recall_at_ = transport::kNever;
  uint64_t recall_mark_ = UINT64_MAX;
  const Member& self_;
  Inbox::Description description_{};
  std::unique_ptr<Segment> segment_, device_segment_;
  std::optional<RemoteMemory> memory_;
};

}  // namespace rdmapmd::roce
