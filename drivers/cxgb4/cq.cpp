#include "cxgb4/cq.h"

#include "cxgb4/qp.h"

namespace rdmapmd::cxgb4 {

namespace {

// Reads that are not signaled take entries too, so the ring has twice the room that is asked for.
uint32_t size_for(uint32_t entries) { return std::clamp((2 * (entries + 2) + 15) & ~15U, 64U, 65520U); }

}  // namespace

Cq::Cq(Group& owner, rdmapmd_cq_init& init)
    : rdmapmd::Cq(owner, init),
      group_(owner),
      number_(owner.adapter.hca.cqs),
      ring_(owner.adapter.hca, size_for(init.entries)) {
  constexpr uint32_t kNotifiesAQueue = 1 << 15 | 1 << 12;
  constexpr uint16_t kBareEntriesThatMayOverrun = 1 << 15 | 2 << 12 | 1 << 3;
  Control& control = owner.adapter.control;
  ring_.attach(number());
  control.change({.kind = Resource::cq,
                  .number = number(),
                  .ring = ring_.placement(kNotifiesAQueue | owner.messages.absolute_number(),
                                          kBareEntriesThatMayOverrun)});
  end_.emplace(owner.adapter.hca.chip, [this, &control] {
    control.change({.kind = Resource::cq, .ends = true, .number = number()});
  });
  owner.cqs[number()] = this;
}

// Only a poll that finds nothing has the time to see whether the card still lives.
size_t Cq::poll(std::span<ibv_wc> completions) {
  size_t count = backlog.empty() ? 0 : take_backlog(completions);
  const std::span<Qp* const> qps = group_.qps_by_number;
  const size_t most = is_broken() ? count : completions.size();
  while (count < most) {
    const uint8_t* entry = ring_.peek();
    if (entry == nullptr) break;
    const auto& cqe = view<Cqe>(entry);
    Qp* const qp = cqe.qp() < qps.size() ? qps[cqe.qp()] : nullptr;
    if (qp != nullptr && qp->complete_plainly(*this, cqe, completions[count])) [[likely]] {
      ring_.pop();
      ++count;
      continue;
    }
    absorb_one(cqe);
    count += take_backlog(completions.subspan(count));
  }
  ring_.release();
  if (count != 0)
    group_.advance(group_.clock.now());
  else
    group_.progress();
  return count;
}

size_t Cq::take_backlog(std::span<ibv_wc> completions) {
  size_t count = 0;
  while (count < completions.size() && !backlog.empty()) {
    const Done done = backlog.pop();
    completions[count++] = done.qp->hand_out(done);
  }
  return count;
}

void Cq::absorb() {
  for (const uint8_t* entry = nullptr; !is_broken() && (entry = ring_.peek()) != nullptr;)
    absorb_one(view<Cqe>(entry));
  ring_.release();
}

void Cq::absorb_one(const Cqe& cqe) {
  const Cqe copy = cqe;
  ring_.pop();
  if (const auto qp = group_.qps.find(copy.qp()); qp != group_.qps.end()) qp->second->absorb(copy);
}

void Cq::add(const Done& done) {
  backlog.push(done);
  if (done.wc.status != IBV_WC_SUCCESS) notify();
}

bool Cq::is_broken() {
  if (has_overrun_ || !ring_.has_overrun()) [[likely]]
    return has_overrun_;
  has_overrun_ = true;
  events.raise(IBV_EVENT_CQ_ERR);
  for (const auto& [number, qp] : group_.qps) qp->on_overrun(*this);
  return true;
}

// An empty ring leaves the card no doubt about what is new. What comes while it is being armed may be missed.
void Cq::arm(bool solicited_only) {
  group_.collect_notifications();
  absorb();
  armed_ = true;
  if (has_overrun_) return;
  ring_.arm_notification(solicited_only);
  if (ring_.peek() != nullptr) notify();
}

void Cq::notify() {
  if (std::exchange(armed_, false)) group_.notified.push_back(*this);
}

}  // namespace rdmapmd::cxgb4
