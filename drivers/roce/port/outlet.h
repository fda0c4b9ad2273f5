#pragma once

#include "common/clock.h"
#include "rdmadev/driver.h"
#include "roce/loans.h"
#include "roce/port/inboxes.h"
#include "roce/port/spares.h"
#include "transport/connection.h"
#include "wire/neighbour.h"

namespace rdmapmd::roce {

class Group;

// The frames that one poll group sends: to its queue of the port, or to the application that has the port.
class Outlet : NonMovable {
 public:
  Outlet(const Port& port, const Settings& settings, Group& group, Inboxes& inboxes);
  ~Outlet();

  bool can_send(Time now) { return (!backlogged() || push_backlog(now)) && spares_.restock(); }
  void send(std::span<const wire::TxPacket> packets, Time now);
  bool send(const wire::ControlFrame& frame, Time now);

  // A frame that was made elsewhere joins the backlog, which can_send() then pushes.
  bool can_forward(Time now) {
    return (!spares_.empty() && to_port_.count + to_self_.count < kBatch) || can_send(now);
  }
  void forward(std::span<const uint8_t> frame, Way::Exit exit);

  // With zero_copy, at each poll.
  void collect_loans(Time now) {
    loans->collect();
    if (loans->wants_padding()) [[unlikely]]
      send_padding(now);
  }

  // For the application.
  size_t take(std::span<rte_mbuf*> mbufs);
  [[nodiscard]] bool backlogged() const { return (to_port_.count | to_self_.count) != 0; }

  Loans* const loans;  // null without zero_copy

 private:
  static constexpr uint32_t kBatch = transport::Batch::kCapacity;
  // An application takes frames once in its loop, and all that the calls before that have made must wait.
  static constexpr uint32_t kMostForApplication = 4 * kBatch;

  // With one more batch, and room for discovery beside it.
  struct Backlog {
    uint32_t count = 0;
    std::array<rte_mbuf*, kMostForApplication + 2 * kBatch> mbufs{};

    void remove_first(uint32_t sent);
    void clear();
  };

  void send_copies(std::span<const wire::TxPacket> packets);
  void send_lending(std::span<const wire::TxPacket> packets);
  bool send_attached(const wire::TxPacket& packet);
  void send_padding(Time now);
  void take_back_loans();
  bool push_backlog(Time now);
  void drop_backlog();
  void queue_for_port(rte_mbuf* mbuf);
  void show(const rte_mbuf& mbuf) const;
  void send_elsewhere(rte_mbuf* mbuf, Way::Exit exit);

  const Port& port_;
  const Group& group_;
  const uint16_t slot_;
  const uint16_t vlan_;
  const bool borrowed_;
  bool offloads_checked_ = false;
  const Tap& tap_;
  const Clock& clock_;
  const Lane& lane_;
  rte_mempool& pool_;
  Inboxes& inboxes_;
  const wire::IcrcKernel& icrc_;
  Counters<LinkStat>& stats_;
  Time stalled_since_ = transport::kNever;
  Time next_padding_{};
  Spares spares_{pool_};
  Backlog to_port_;
  Backlog to_self_;
};

}  // namespace rdmapmd::roce
