#pragma once

#include "cm/agent.h"
#include "common/clock.h"
#include "common/neighbours.h"
#include "wire/headers.h"

namespace rdmapmd {

// A poll group's share of QP1, the GSI QP: its CM agent, and the MADs that wait to be sent. The CM
// retransmits what matters, so a MAD that cannot be sent is counted and dropped.
class Qp1 final : cm::MadTransport {
 public:
  struct TxMad {
    cm::Mad mad;
    wire::Address gid;
    Time queued_at;
    uint32_t dest_qp = wire::kGsiQp;
    NeighbourRef next_hop{};  // for a driver that looks it up only once
  };

  enum class Drop : uint8_t { no_route, queue_full, blocked };

  // What differs between the adapters that have a QP1.
  class Driver {
   public:
    // Fills in the destination QP and next hop of a MAD, before it is queued. Returns false if there is no
    // next hop.
    virtual bool address(TxMad& mad, const cm::Recipient& recipient) = 0;
    // A MAD was queued. The driver calls drain(), now or later.
    virtual void on_queued() = 0;
    virtual void count_drop(Drop cause, const wire::Address& gid) = 0;
    // See cm::MadTransport::is_paused().
    virtual bool is_paused(const wire::Address& /*gid*/, const cm::Recipient& /*recipient*/,
                           uint64_t& /*mark*/) {
      return false;
    }

   protected:
    ~Driver() = default;
  };

  // The result of an attempt to send one MAD.
  enum class Sent : uint8_t {
    yes,      // sent, or dropped and counted by the driver
    no_room,  // the driver takes no more in this call
    blocked,  // this MAD must wait, as when its next hop is unresolved
  };

  struct Options {
    cm::IdTable::Prefix id_prefix;
    const cm::Routing& routing;
    cm::PortSpace& port_space;
    Driver& driver;
    Clock clock;
    Time max_blocked = Time::max();  // a MAD that is blocked for longer is dropped
  };

  Qp1(Group& group, const Options& options);

  [[nodiscard]] bool has_output() const { return !queue_.empty(); }
  // Offers the queued MADs to `send`, in order. Those that were blocked are offered again only after a delay
  // that grows with their number, so that a flood from forged senders does not slow each poll.
  template <class Send>
  void drain(Time now, Send send);
  // Makes the next drain() offer the blocked MADs too.
  void retry_blocked() { next_retry_ = Time::min(); }

  cm::Agent agent;

 private:
  // Blocked MADs take half of the queue at most, so that they cannot crowd out the others.
  static constexpr size_t kMaxBlockedMads = 1024, kMaxQueuedMads = 2 * kMaxBlockedMads;
  static constexpr Time kRetryDelayPerMad = std::chrono::microseconds(10);

  [[nodiscard]] Time now() const override { return clock_.now(); }
  void send(const cm::Mad& mad, const wire::Address& gid, cm::Recipient recipient) override;
  bool is_paused(const wire::Address& gid, const cm::Recipient& recipient, uint64_t& mark) override {
    return driver_.is_paused(gid, recipient, mark);
  }

  Driver& driver_;
  const Clock clock_;
  const Time max_blocked_;
  std::vector<TxMad> queue_;
  size_t blocked_ = 0;  // at the front of the queue
  Time next_retry_{};
};

template <class Send>
void Qp1::drain(Time now, Send send) {
  if (now >= next_retry_) blocked_ = 0;
  size_t blocked = blocked_;
  const auto is_done = [&](const TxMad& mad) {
    if (const Sent sent = send(mad); sent != Sent::blocked) return sent == Sent::yes;
    const bool may_wait = now - mad.queued_at <= max_blocked_ && blocked < kMaxBlockedMads;
    if (may_wait)
      ++blocked;
    else
      driver_.count_drop(Drop::blocked, mad.gid);
    return !may_wait;
  };
  queue_.erase(std::remove_if(queue_.begin() + static_cast<ptrdiff_t>(blocked_), queue_.end(), is_done),
               queue_.end());
  if (blocked_ == 0) next_retry_ = now + (static_cast<int64_t>(blocked) - 1) * kRetryDelayPerMad;
  blocked_ = blocked;
}

}  // namespace rdmapmd
