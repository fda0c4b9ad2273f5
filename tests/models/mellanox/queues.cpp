#include "models/mellanox/queues.h"

#include "models/mellanox/hca.h"

namespace rdmapmd::model::mellanox {
namespace {

constexpr Field kPass{31, 1, 7};
constexpr Field kSrqLimit{0x1c, 2};

}  // namespace

OwnedRing::OwnedRing(const Translation& own_pages, uint32_t log_entries, size_t own_stride,
                     bool counts_passes)
    : pages(own_pages), entries(1U << log_entries), stride(own_stride), by_pass(counts_passes) {
  require(log_entries <= kLogCqEntries, "the ring has 2^{} entries", log_entries);
  pages.check(entries * stride, true);
}

void OwnedRing::push(Block entry) {
  const uint64_t place = (produced % entries + 1) * stride - 32;
  if (!by_pass && !pages.read(place, 32).has(kPass))
    throw Violation("entry {} of a ring has not been given back", produced);
  pages.write(place, entry.set(kPass, by_pass ? produced / entries : 0));
  ++produced;
}

Eq::Eq(Function& card, const OwnedRing& ring, unsigned vector, bool armed)
    : card_(card), ring_(ring), vector_(vector), armed_(armed) {
  require(vector_ < kVectors, "there is no vector {}", vector_);
  if (ring_.by_pass) ring_.pages.claim(ring_.entries, ring_.stride);
}

void Eq::push(Event type, Block entry) {
  if (((ring_.produced - consumed_) & 0xffffff) >= ring_.entries) throw Violation("an EQ overflows");
  ring_.push(entry.set({1, 1}, static_cast<uint8_t>(type)));
  notify();
}

void Eq::consume(uint32_t index) {
  if (((ring_.produced - index) & 0xffffff) > ring_.entries) throw Violation("an EQ's consumer is ahead");
  consumed_ = index;
}

void Eq::arm() {
  armed_ = true;
  notify();
}

void Eq::notify() {
  if (((ring_.produced - consumed_) & 0xffffff) != 0 && std::exchange(armed_, false)) card_.signal(vector_);
}

Cq::Cq(Hca& hca, const OwnedRing& ring, Terms own_terms)
    : terms(std::move(own_terms)), hca_(hca), ring_(ring) {
  require(hca.eqs.contains(terms.eq), "there is no EQ {}", terms.eq);
  hca.check_uar(terms.uar);
  if (ring_.by_pass) ring_.pages.claim(ring_.entries, ring_.stride);
}

bool Cq::full() const { return broken_ || since(terms.consumer()) >= ring_.entries - 1; }

bool Cq::push(const Block& entry, bool solicited) {
  if (full()) {
    overrun();
    return false;
  }
  ring_.push(entry);
  if (solicited) after_solicited_ = ring_.produced;
  if (alarm_ == Alarm::any || (alarm_ == Alarm::solicited && solicited)) notify();
  return true;
}

void Cq::overrun() {
  if (!std::exchange(broken_, true))
    hca_.raise(Event::cq_error, Block(32).set({4, 4}, terms.number).set({0xf, 1}, 1));
}

// The driver moves what is waiting into the new ring. ConnectX ends the old one with a mark, so that goes up
// by one.
void Cq::resize(OwnedRing next) {
  constexpr uint8_t kResizeMark = 0x16;
  require(since(terms.consumer()) < next.entries, "the completions do not fit");
  if (ring_.by_pass) ring_.push(Block(32).set({31, 1}, kResizeMark));
  next.produced = ring_.produced;
  for (uint32_t i = next.produced; ring_.by_pass && i != next.produced + next.entries; ++i)
    next.pages.write((i % next.entries + 1) * next.stride - 32, Block(32).set(kPass, ~(i / next.entries)));
  ring_ = next;
}

// A request with the number of one that was answered is one that crossed the answer.
void Cq::arm(uint32_t uar, uint64_t doorbell) {
  const auto index = static_cast<uint32_t>(doorbell);
  const auto request = static_cast<uint32_t>(doorbell >> 56);
  const auto alarm = static_cast<Alarm>(request & 0xf);
  if (uar != terms.uar || (alarm != Alarm::solicited && alarm != Alarm::any))
    throw Violation("CQ {} is armed with {:#x} through UAR {}", terms.number, doorbell, uar);
  if (!terms.is_recorded(request, index))
    throw Violation("CQ {}: the doorbell and its record differ", terms.number);
  if (answered_sequence_ == request >> 4) return;
  sequence_ = request >> 4;
  alarm_ = std::max(alarm_, alarm);
  if (alarm_ == Alarm::any ? since(index) != 0 : after_solicited_ && since(*after_solicited_) < since(index))
    notify();
}

void Cq::notify() {
  alarm_ = Alarm::off;
  answered_sequence_ = sequence_;
  hca_.eqs.at(terms.eq).push(Event::completion, Block(32).set({4, 4}, terms.number));
}

std::vector<ibv_sge> Receive::list_in(const Block& entry, size_t offset) {
  constexpr uint32_t kEndOfList = 0x100;
  std::vector<ibv_sge> list;
  for (; offset < entry.bytes.size() && entry[{offset + 4, 4}] != kEndOfList; offset += 16) {
    const uint32_t length = entry[{offset, 4}];
    list.push_back({entry.wide({offset + 8, 8}), length == 0 ? 1U << 31 : length, entry[{offset + 4, 4}]});
  }
  return list;
}

Srq::Srq(Hca& hca, const Command& command, const Terms& terms)
    : pd(terms.pd),
      domain(terms.domain),
      cq(terms.cq),
      number(command.modifier),
      stride(size_t{16} << terms.log_stride),
      hca_(hca),
      context_(command.inbox),
      terms_(terms),
      entries_(1U << context_[{0, 1, 0, 4}]) {
  hca.check_pd(pd);
  require(context_[{1, 3}] == number, "the context is of SRQ {}", context_[{1, 3}]);
  require(stride >= 32 && stride <= 512 && entries_ <= 1U << kLogQueueEntries,
          "it has {} entries of {} bytes", entries_, stride);
  terms.pages.check(entries_ * stride, false);
}

Block Srq::query() const { return context_; }

void Srq::arm(uint32_t limit) {
  require(limit < entries_, "the limit is {}", limit);
  context_.set(kSrqLimit, limit);
}

uint32_t Srq::waiting() const {
  const auto count = static_cast<uint16_t>(terms_.posted() - taken_);
  if (count + held_.size() >= entries_) throw Violation("SRQ {} has no spare entry to link to", number);
  return count;
}

std::optional<Receive> Srq::peek() const {
  if (waiting() == 0) return std::nullopt;
  if (next_ >= entries_ || held_.contains(next_))
    throw Violation("the list of SRQ {} leads to entry {}", number, next_);
  return Receive{next_, Receive::list_in(terms_.pages.read(next_ * stride, stride), 16)};
}

void Srq::take() {
  held_.insert(next_);
  next_ = static_cast<uint16_t>(terms_.next_in(terms_.pages.read(next_ * stride, 4)));
  ++taken_;
  if (waiting() >= context_[kSrqLimit]) return;
  context_.set(kSrqLimit, 0);
  hca_.raise(Event::srq_limit, number);
}

}  // namespace rdmapmd::model::mellanox
