#include "roce/xrc/targets.h"

#include "roce/group.h"

namespace rdmapmd::roce {

namespace {

using namespace std::chrono_literals;

// How soon a group that sleeps learns of news, and any group of a holder's death.
constexpr Time kSweepInterval = 100ms;
// News makes a group look at all that it has. With many targets it looks less often.
constexpr Time kRestPerTarget = 100ns;

// Shared memory loses nothing, and with one group nothing takes another way.
Time patience_on(const Medium::Facts& facts) {
  return facts.all_local ? transport::kNever : facts.slots == 1 && !facts.shared ? 0ms : 1ms;
}

}  // namespace

Targets::Part::Part(Targets& all, uint32_t own_number, uint32_t changes, const XrcTable::Terms& terms,
                    const transport::Destination& peer)
    : number(own_number),
      changes_(changes),
      entry_(all.table_->entry(number)),
      all_(all),
      domain_(terms.domain),
      epoch_(terms.epoch),
      target(all.group_.scheduler, all.reorder_queue, *this, number, entry_.sequence, epoch_,
             terms.attributes) {
  all.group_.link->look_for(peer.address, all.group_.clock.now());
  all.group_.link->connect(path, peer, terms.attributes.dest_qp_num);
}

// A receive that it holds is flushed, since its SRQ's owner may know nothing of the QP.
Targets::Part::~Part() { target.modify({.qp_state = IBV_QPS_ERR}); }

bool Targets::Part::update() {
  const uint32_t changes = entry_.changes;
  const XrcTable::Terms terms = XrcTable::read(entry_);
  const bool lasts =
      entry_.holders.any() && terms.epoch == epoch_ && terms.attributes.qp_state >= IBV_QPS_RTR;
  target.modify(lasts ? terms.attributes : ibv_qp_attr{.qp_state = IBV_QPS_ERR});
  if (lasts) changes_ = changes;
  return lasts;
}

std::optional<transport::XrcDomain::Srq> Targets::Part::find(uint32_t srq) {
  const auto found = all_.srqs_.find(srq);
  if (found == all_.srqs_.end() || found->second.domain != domain_) return std::nullopt;
  return found->second.srq;
}

void Targets::Part::on_event(ibv_event_type event) {
  if (event == IBV_EVENT_SQ_DRAINED) return;
  all_.table_->report(entry_, epoch_,
                      1U << event | (event != IBV_EVENT_COMM_EST ? XrcTable::Target::kFailed : 0));
}

void Targets::Part::on_failure() { all_.table_->report(entry_, epoch_, XrcTable::Target::kFailed); }

Targets::Targets(Group& group) : reorder_queue(patience_on(group.adapter.medium->facts)), group_(group) {}

uint32_t Targets::add(uint64_t domain, const transport::XrcDomain::Srq& srq) {
  static_assert(config::kMaxSrqs < 1U << config::kIndexBits);
  table_ = group_.adapter.joined_xrc_table();
  for (;;) {
    const uint32_t number =
        uint32_t{group_.slot} << config::kIndexBits | ++last_srq_ % (1U << config::kIndexBits);
    if (srqs_.try_emplace(number, Member{domain, srq}).second) return number;
  }
}

void Targets::remove(uint32_t number) {
  const transport::XrcDomain::Srq srq = srqs_.extract(number).mapped().srq;
  for (const std::unique_ptr<Part>& part : parts_)
    if (part) part->target.forget(srq.receives);
  srq.receives.remove_completions(srq.cq);
  group_.flush();
}

void Targets::watch(TargetQp& handle) {
  table_ = group_.adapter.joined_xrc_table();
  handles_.push_back(handle);
}

// Short of memory the packet is dropped, and comes again.
[[gnu::noinline]] Targets::Part* Targets::look_up(uint32_t number) try {
  table_ = group_.adapter.joined_xrc_table();
  const XrcTable::Target* entry = table_ != nullptr ? table_->find(number) : nullptr;
  if (entry == nullptr) return nullptr;
  parts_.resize(std::max<size_t>(parts_.size(), table_->index_of(number) + 1));
  std::unique_ptr<Part>& part = parts_[table_->index_of(number)];
  if (part && part->update()) return part.get();
  part.reset();
  const uint32_t changes = entry->changes;
  const XrcTable::Terms terms = XrcTable::read(*entry);
  if (terms.attributes.qp_state < IBV_QPS_RTR || terms.attributes.qp_state == IBV_QPS_ERR) return nullptr;
  if (const auto peer = group_.adapter.medium->peer_of(terms.attributes, number))
    part = std::make_unique<Part>(*this, number, changes, terms, *peer);
  return part.get();
} catch (const std::bad_alloc&) {
  return nullptr;
}

// A part whose connection has ended gets one more turn, to acknowledge what it has run.
void Targets::read_news(Time now) {
  if (now >= next_sweep_) [[unlikely]] {
    next_sweep_ = now + kSweepInterval;
    try_quietly([this] { table_->sweep(); });
  }
  const uint32_t news = table_->news();
  if (news == news_ || now < next_reading_) [[likely]]
    return;
  news_ = news;
  next_reading_ = now + kRestPerTarget * (group_.users.count() + parts_.size() / 16);
  handles_.for_each([](TargetQp& handle) { handle.collect_events(); });
  for (std::unique_ptr<Part>& part : parts_) {
    if (!part || part->is_current() || part->update()) continue;
    group_.flush();
    part.reset();
  }
}

Time Targets::longest_sleep(Time now) const {
  if (table_ == nullptr) return transport::kNever;
  const Time next = table_->news() != news_ ? next_reading_ : next_sweep_;
  return std::clamp<Time>(next - now, 0ns, reorder_queue.longest_sleep(now));
}

}  // namespace rdmapmd::roce
