// A set of Q counters, which QPs and RQs share.
#pragma once

#include "models/connectx4/command.h"
#include "transport/scheduler.h"
#include "wire/packet.h"

namespace rdmapmd::model::connectx4 {

// The transport counts by scheduler, so each set has one for its QPs.
class CounterSet {
 public:
  CounterSet(uint32_t own_number, transport::KeyTable& keys)
      : number(own_number), scheduler(*std::pmr::new_delete_resource(), keys, stats) {}

  void count_request(const wire::Packet& packet);
  void count_cqe(ibv_wc_status status, bool is_send);
  // QUERY_Q_COUNTER.
  void query(Command& command);

  const uint32_t number;
  transport::Stats stats;
  transport::Scheduler scheduler;

 private:
  static constexpr size_t kSize = 0x100;

  void add(size_t offset) { counted_.set(bits(offset, 32), counted_[bits(offset, 32)] + 1); }

  // Both have the layout of QUERY_Q_COUNTER's output.
  Block counted_{kSize}, cleared_at_{kSize};
};

}  // namespace rdmapmd::model::connectx4
