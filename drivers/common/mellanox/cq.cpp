#include "common/mellanox/cq.h"

#include "common/mellanox/qp.h"

namespace rdmapmd::mellanox {

Cq::Cq(Group& owner, rdmapmd_cq_init& init)
    : rdmapmd::Cq(owner, init),
      ring(owner.adapter.hca, init.entries,
           {owner.uar(), owner.eq(), owner.adapter.router.eq(), owner.adapter.port->is_infiniband}),
      group_(owner),
      subscription_(owner.adapter.router, {EventRouter::Kind::cq, ring.number()}, owner.inbox, *this) {
  // Any notification with this number is of an earlier CQ.
  owner.collect_notifications();
  owner.cqs[ring.number()] = this;
  init.entries = ring.capacity();
}

Cq::~Cq() { group_.cqs.erase(ring.number()); }

size_t Cq::poll_idly(std::span<ibv_wc> completions) {
  size_t count = 0;
  if (group_.has_failed()) [[unlikely]]
    for (const auto& [number, qp] : group_.qps)
      while (count < completions.size() && qp->flush_one(*this, completions[count])) ++count;
  group_.progress();
  return count;
}

Result<> Cq::resize(uint32_t& entries) {
  if (const uint32_t waiting = ring.waiting(); waiting > entries)
    return fail(EINVAL, "entries is {}, but {} completions are waiting", entries, waiting);
  ring.resize(entries);
  entries = ring.capacity();
  return {};
}

// The card ignores a request that does not follow its last answer.
void Cq::arm(bool solicited_only) {
  group_.collect_notifications();
  armed_ = true;
  ring.arm(solicited_only, ring.occupied());
}

void Cq::on_event(EventType type) {
  if (type == EventType::cq_error) return events.raise(IBV_EVENT_CQ_ERR);
  ring.note_event();
  notify();
}

void Cq::notify() {
  if (std::exchange(armed_, false)) group_.notified.push_back(*this);
}

}  // namespace rdmapmd::mellanox
