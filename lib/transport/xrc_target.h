// An XRC target QP. Its requests are executed by whichever threads or processes own the SRQs that they name,
// so it is split into shards, one for each such thread. The shards share only the expected PSN and the MSN.
#pragma once

#include <atomic>

#include "transport/queue_pair.h"

namespace rdmapmd::transport {

// The expected PSN and the MSN that the shards of an XRC target share, in one atomic word. Only one shard
// receives the expected packet, so only one writes at a time, and a shard that dies or stops holds no lock.
struct ResponderSequence {
  uint64_t expected : 24;
  uint64_t msn : 24;
  uint64_t busy : 1;    // the shard that wrote this is in mid-message, or has responses to send
  uint64_t epoch : 15;  // tells this connection from earlier ones of the same QP

  bool operator==(const ResponderSequence&) const = default;
};
static_assert(std::atomic<ResponderSequence>::is_always_lock_free);

class TargetShard;

// The shards of one thread that have buffered packets, or progress to publish for other shards. Run it after
// giving packets to the shards, and again after they have sent.
class ReorderQueue : NonMovable {
 public:
  // If the expected PSN stands still for `gap_timeout` while later packets wait, its packet counts as lost
  // and is NAKed, unless the link is lossless.
  explicit ReorderQueue(Time gap_timeout) : gap_timeout_(gap_timeout) {}

  [[nodiscard]] bool busy() const { return !busy_.empty(); }
  // How long the thread may sleep. Nothing signals that another shard has advanced the expected PSN, so a
  // busy queue must be polled.
  [[nodiscard]] Time longest_sleep(Time now) const;
  void run(Time now);

 private:
  friend class TargetShard;

  const Time gap_timeout_;
  Time last_change_{};
  List<TargetShard> busy_;
};

// One thread's shard of an XRC target QP. Packets for different threads travel by different queues, so a
// shard buffers those that arrive before their PSN is the expected one.
class TargetShard : public ListNode<TargetShard> {
 public:
  class Owner : public XrcDomain, public Listener {
   public:
    // This shard has moved the QP to the error state.
    virtual void on_failure() = 0;

   protected:
    ~Owner() = default;
  };

  // `attributes` are those of RTR or a later state.
  TargetShard(Scheduler& scheduler, ReorderQueue& reorder_queue, Owner& owner, uint32_t number,
              std::atomic<ResponderSequence>& shared, uint32_t epoch, ibv_qp_attr attributes);

  // The shared sequence of a connection that starts at `psn`.
  static ResponderSequence first_sequence(uint32_t epoch, uint32_t psn) {
    return {psn & wire::Psn::kMask, 0, 0, epoch & 0x7fffU};
  }

  void modify(const ibv_qp_attr& attributes);
  void on_packet(const wire::Packet& packet, Time now);
  // As QueuePair::on_run(). It takes only packets for the SRQ that this shard has used last.
  const wire::Bth* const* on_run(const wire::Run& run, const wire::Bth* const* from);
  // Tells the shard that the SRQ is about to be destroyed.
  void detach_srq(const ReceiveQueue& srq);

  QueuePair qp;

 private:
  friend class ReorderQueue;

  // Catches up with the other shards. Returns false if the QP has since been reset for another connection.
  bool load_shared();
  [[nodiscard]] bool must_wait(wire::Psn psn) const;
  void buffer_packet(const wire::Packet& packet, Time now);
  void publish();
  void resume(Time now);

  std::atomic<ResponderSequence>& shared_;
  ResponderSequence seen_;  // the shared sequence as this shard last read or wrote it
  bool busy_elsewhere_ = false;
  bool failed_ = false;
  ReorderQueue& reorder_queue_;
  Owner& owner_;
  Time waiting_since_{};  // when the expected PSN last moved, or kNever if it just has
};

}  // namespace rdmapmd::transport
