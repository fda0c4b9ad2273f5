#include "common/mellanox/cq.h"

#include "common/mellanox/qp.h"

namespace rdmapmd::mellanox {

Cq::Cq(Group& owner, rdmapmd_cq_init& init, std::unique_ptr<HwCq> made)
    : rdmapmd::Cq(owner, init),
      hw(std::move(made)),
      group_(owner),
      subscription_(owner.async_eq, {EventRouter::Kind::cq, hw->number()}, owner.event_queue, *this) {
  // A completion event with this CQN that is still in the EQ belongs to a destroyed CQ, and is dropped here.
  owner.collect_notifications();
  owner.cqs[hw->number()] = this;
  init.entries = hw->capacity();
}

Cq::~Cq() { group_.cqs.erase(hw->number()); }

// After the device has failed, the driver makes the flush completions itself.
size_t Cq::on_empty_poll(std::span<ibv_wc> completions) {
  size_t count = 0;
  if (group_.has_failed()) [[unlikely]]
    for (const auto& [number, qp] : group_.qps)
      while (count < completions.size() && qp->flush_one(*this, completions[count])) ++count;
  group_.progress();
  return count;
}

Result<> Cq::resize(uint32_t& entries) {
  if (const uint32_t pending = hw->pending(); pending > entries)
    return fail(EINVAL, "entries is {}, but {} completions are waiting", entries, pending);
  hw->resize(entries);
  entries = hw->capacity();
  return {};
}

// The HCA ignores an arm request with a stale sequence number, so pending completion events are read first.
void Cq::arm(bool solicited_only) {
  group_.collect_notifications();
  armed_ = true;
  hw->arm(solicited_only, hw->occupied());
}

void Cq::on_event(HwEvent type) {
  if (type == HwEvent::cq_error) return events.raise(IBV_EVENT_CQ_ERR);
  hw->on_completion_event();
  notify();
}

void Cq::notify() {
  if (std::exchange(armed_, false)) group_.notified.push_back(*this);
}

}  // namespace rdmapmd::mellanox
