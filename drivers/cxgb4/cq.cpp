#include "cxgb4/cq.h"

#include "cxgb4/qp.h"

namespace rdmapmd::cxgb4 {

namespace {

// Unsignaled reads produce CQEs too, so the ring has twice the size that was asked for.
uint32_t size_for(uint32_t entries) { return std::clamp((2 * (entries + 2) + 15) & ~15U, 64U, 65520U); }

}  // namespace

Cq::Cq(Group& owner, rdmapmd_cq_init& init)
    : rdmapmd::Cq(owner, init),
      group_(owner),
      number_(owner.adapter.hca.cqs),
      ring_(owner.adapter.hca, size_for(init.entries)) {
  constexpr uint32_t kNotifyThroughIq = 1 << 15 | 1 << 12;
  constexpr uint16_t kDropRssAndAllowOverflow = 1 << 15 | 2 << 12 | 1 << 3;
  Control& control = owner.adapter.control;
  ring_.attach(number());
  control.write_resource(
      {.type = RiResource::cq,
       .qid = number(),
       .ring = ring_.config(kNotifyThroughIq | owner.iq.abs_id(), kDropRssAndAllowOverflow)});
  free_.emplace(owner.adapter.hca.chip, [this, &control] {
    control.write_resource({.type = RiResource::cq, .reset = true, .qid = number()});
  });
  owner.cqs[number()] = this;
}

// Only an empty poll checks the card's health, because that reads a register.
size_t Cq::poll(std::span<ibv_wc> completions) {
  size_t count = software_cq.empty() ? 0 : poll_software_cq(completions);
  const std::span<Qp* const> qps = group_.qps_by_number;
  const size_t limit = check_overrun() ? count : completions.size();
  while (count < limit) {
    const uint8_t* entry = ring_.peek();
    if (entry == nullptr) break;
    const auto& cqe = view<Cqe>(entry);
    Qp* const qp = cqe.qp() < qps.size() ? qps[cqe.qp()] : nullptr;
    if (qp != nullptr && qp->complete_fast(*this, cqe, completions[count])) [[likely]] {
      ring_.pop();
      ++count;
      continue;
    }
    drain_one(cqe);
    count += poll_software_cq(completions.subspan(count));
  }
  ring_.release();
  if (count != 0)
    group_.advance(group_.clock.now());
  else
    group_.progress();
  return count;
}

size_t Cq::poll_software_cq(std::span<ibv_wc> completions) {
  size_t count = 0;
  while (count < completions.size() && !software_cq.empty()) {
    const SoftwareCqe sw_cqe = software_cq.pop();
    completions[count++] = sw_cqe.qp->retire(sw_cqe);
  }
  return count;
}

void Cq::drain() {
  for (const uint8_t* entry = nullptr; !check_overrun() && (entry = ring_.peek()) != nullptr;)
    drain_one(view<Cqe>(entry));
  ring_.release();
}

void Cq::drain_one(const Cqe& cqe) {
  const Cqe copy = cqe;
  ring_.pop();
  if (const auto qp = group_.qps.find(copy.qp()); qp != group_.qps.end()) qp->second->process_cqe(copy);
}

void Cq::add(const SoftwareCqe& sw_cqe) {
  software_cq.push(sw_cqe);
  if (sw_cqe.wc.status != IBV_WC_SUCCESS) notify();
}

bool Cq::check_overrun() {
  if (has_overrun_ || !ring_.has_overrun()) [[likely]]
    return has_overrun_;
  has_overrun_ = true;
  events.raise(IBV_EVENT_CQ_ERR);
  for (const auto& [number, qp] : group_.qps) qp->on_overrun(*this);
  return true;
}

// The ring is drained first, so that the card and the driver agree on which CQEs are new. The card may miss a
// CQE that arrives during the arming, so the ring is checked again afterwards.
void Cq::arm(bool solicited_only) {
  group_.collect_notifications();
  drain();
  armed_ = true;
  if (has_overrun_) return;
  ring_.arm_notification(solicited_only);
  if (ring_.peek() != nullptr) notify();
}

void Cq::notify() {
  if (std::exchange(armed_, false)) group_.notified.push_back(*this);
}

}  // namespace rdmapmd::cxgb4
