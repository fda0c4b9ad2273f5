#pragma once

#include "common/clock.h"
#include "rdmadev/driver.h"
#include "roce/extbuf_refs.h"
#include "roce/group_context.h"
#include "roce/port/handover.h"
#include "roce/port/mbuf_cache.h"
#include "transport/connection.h"
#include "wire/neighbour.h"

namespace rdmapmd::roce {

// One poll group's transmit side. It builds frames in mbufs, and keeps them in a backlog until the group's TX
// queue takes them. With owner=app the application takes them instead.
class TxQueue : NonMovable {
 public:
  TxQueue(const Port& port, const Settings& settings, GroupContext& context, Handover& handover);
  ~TxQueue();

  // Pushes the backlog, and returns whether there are room and mbufs for one more batch.
  bool can_send(Time now) { return (!backlogged() || push_backlog(now)) && mbuf_cache_.refill(); }
  void send(std::span<const wire::TxPacket> packets, Time now);
  // Sends an ARP or neighbour discovery frame, and returns false if there is no room.
  bool send(const wire::ControlFrame& frame, Time now);

  // forward() copies a joined process's frame into the backlog, which the next can_send() pushes.
  bool can_forward(Time now) {
    return (!mbuf_cache_.empty() && to_port_.count + to_self_.count < kBatch) || can_send(now);
  }
  void forward(std::span<const uint8_t> frame, Egress egress);

  // With zero_copy, each poll must call this.
  void reclaim_extbufs(Time now) {
    extbuf_refs->collect();
    if (extbuf_refs->wants_padding()) [[unlikely]]
      send_padding(now);
  }

  // With owner=app, gives the application the frames that it must transmit.
  size_t dequeue(std::span<rte_mbuf*> mbufs);
  [[nodiscard]] bool backlogged() const { return (to_port_.count | to_self_.count) != 0; }

  ExtbufRefs* const extbuf_refs;  // null without zero_copy

 private:
  static constexpr uint32_t kBatch = transport::Batch::kCapacity;
  // The application takes frames only once per loop, so the backlog must hold those of several calls.
  static constexpr uint32_t kMaxForApplication = 4 * kBatch;

  // Frames that wait to leave. Beyond kMaxForApplication it has room for one more batch, and for control
  // frames.
  struct Backlog {
    uint32_t count = 0;
    std::array<rte_mbuf*, kMaxForApplication + 2 * kBatch> mbufs{};

    void remove_first(uint32_t sent);
    void clear();
  };

  void send_copies(std::span<const wire::TxPacket> packets);
  void send_zero_copy(std::span<const wire::TxPacket> packets);
  size_t send_attached(std::span<const wire::TxPacket> packets);
  void send_padding(Time now);
  void drain_extbufs();
  bool push_backlog(Time now);
  void drop_backlog();
  void queue(rte_mbuf* mbuf, Egress egress);
  void queue_for_port(rte_mbuf* mbuf);
  void capture(const rte_mbuf& mbuf) const;
  void send_special(rte_mbuf* mbuf, Egress egress);

  const Port& port_;
  const GroupContext& context_;
  const uint16_t slot_;
  const uint16_t vlan_tci_;  // 0 for no tag
  const bool app_owned_;
  bool offloads_checked_ = false;
  const Tap& tap_;
  const Clock& clock_;
  const QueuePools& pools_;
  rte_mempool& pool_;
  Handover& handover_;
  const wire::IcrcKernel& icrc_;
  Counters<LinkStat>& stats_;
  Time stalled_since_ = transport::kNever;
  Time next_padding_{};
  MbufCache mbuf_cache_{pool_};
  Backlog to_port_;
  Backlog to_self_;
};

}  // namespace rdmapmd::roce
