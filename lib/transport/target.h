// An XRC target QP, whose requests are run by whichever threads or processes own the SRQs that they name.
#pragma once

#include <atomic>
#include <list>

#include "transport/queue_pair.h"

namespace rdmapmd::transport {

// All that the parts of a target share as they work: where the connection is, in one word. Only one part is
// given the expected packet, so only one writes at a time, and none that dies or stops holds a lock.
struct ResponderSequence {
  uint64_t expected : 24;
  uint64_t msn : 24;
  uint64_t held : 1;    // its writer is in mid-message, or has responses to send
  uint64_t epoch : 15;  // tells a connection from the last one of the same QP

  bool operator==(const ResponderSequence&) const = default;
};
static_assert(std::atomic<ResponderSequence>::is_always_lock_free);

class Target;

// One thread's parts that wait for others, or that others may wait for. Run it after giving them packets, and
// after they have sent.
class ReorderQueue : NonMovable {
 public:
  // A packet that stays early for `patience` is taken to follow a lost one.
  explicit ReorderQueue(Time patience) : patience_(patience) {}

  [[nodiscard]] bool busy() const { return !busy_.empty(); }
  // Nothing signals that a baton has come, so a busy relay must be run again within this.
  [[nodiscard]] Time longest_sleep(Time now) const;
  void run(Time now);

 private:
  friend class Target;

  const Time patience_;
  Time last_change_{};
  uint32_t early_packets_ = 0;
  std::pmr::unsynchronized_pool_resource memory_;
  List<Target> busy_;
};

// One thread's part of a target QP. Packets for different threads take different ways, so it keeps those that
// come before their turn.
class Target : public ListNode<Target> {
 public:
  class Owner : public XrcDomain, public Listener {
   public:
    // This part has put the QP into the error state.
    virtual void on_failure() = 0;

   protected:
    ~Owner() = default;
  };

  // `attributes` are those of RTR or a later state.
  Target(Scheduler& scheduler, ReorderQueue& reorder_queue, Owner& owner, uint32_t number,
         std::atomic<ResponderSequence>& baton, uint32_t epoch, ibv_qp_attr attributes);
  ~Target();

  static ResponderSequence first_sequence(uint32_t epoch, uint32_t psn) {
    return {psn & wire::Psn::kMask, 0, 0, epoch & 0x7fffU};
  }

  void modify(const ibv_qp_attr& attributes);
  void on_packet(const wire::Packet& packet, Time now);
  // The SRQ is about to go.
  void forget(const ReceiveQueue& srq);

  QueuePair qp;

 private:
  friend class ReorderQueue;

  struct Early {
    wire::Bth bth;
    std::array<uint8_t, wire::kMaxExtensionSize> extension;
    std::pmr::vector<uint8_t> payload;
  };

  // False if the QP has begun another connection.
  bool look_at_baton();
  [[nodiscard]] bool must_wait(wire::Psn psn) const;
  void keep(const wire::Packet& packet, Time now);
  void drop_early();
  void publish();
  void resume(Time now);

  std::atomic<ResponderSequence>& baton_;
  ResponderSequence seen_;
  bool held_elsewhere_ = false;
  bool failed_ = false;
  ReorderQueue& reorder_queue_;
  Owner& owner_;
  Time waiting_since_{};
  std::pmr::list<Early> early_;  // in order
};

}  // namespace rdmapmd::transport
