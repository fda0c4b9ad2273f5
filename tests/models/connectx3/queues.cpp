#include "models/connectx3/queues.h"

#include "models/connectx3/hca.h"

namespace rdmapmd::model::connectx3 {
namespace {

constexpr Field kPass{31, 1, 7};
constexpr Field kLogEntries{0xc, 1, 0, 5};
constexpr Field kSrqLimit{0x1c, 2}, kSrqRecord{0x28, 8};

OwnedRing ring_in(Hca& hca, const Block& context, size_t stride) {
  OwnedRing ring{hca.translation_at(context, 0x18), 1U << context[kLogEntries], stride};
  require(context[kLogEntries] <= kLogCqEntries, "the ring has 2^{} entries", context[kLogEntries]);
  ring.pages.check(ring.entries * stride, true);
  return ring;
}

}  // namespace

void OwnedRing::push(Block entry) {
  pages.write((produced % entries + 1) * stride - 32, entry.set(kPass, produced / entries));
  ++produced;
}

Eq::Eq(Hca& hca, Command& command)
    : card_(hca.card),
      ring_(ring_in(hca, command.read(64), hca.eqe_size)),
      vector_(command.inbox[{0x17, 1}]),
      armed_(command.inbox[{2, 1, 0, 4}] == 9) {
  require(vector_ < kVectors, "there is no vector {}", vector_);
  ring_.pages.claim(ring_.entries, ring_.stride);
}

void Eq::push(Event type, Block entry) {
  if (((ring_.produced - consumed_) & 0xffffff) >= ring_.entries) throw Violation("an EQ overflows");
  ring_.push(entry.set({1, 1}, static_cast<uint8_t>(type)));
  notify();
}

void Eq::ring(uint32_t doorbell) {
  if (((ring_.produced - doorbell) & 0xffffff) > ring_.entries) throw Violation("an EQ's consumer is ahead");
  consumed_ = doorbell;
  armed_ |= doorbell >> 31 != 0;
  notify();
}

void Eq::notify() {
  if (((ring_.produced - consumed_) & 0xffffff) != 0 && std::exchange(armed_, false)) card_.signal(vector_);
}

Cq::Cq(Hca& hca, Command& command)
    : eq(command.read(64)[{0x17, 1}]),
      hca_(hca),
      number_(command.modifier),
      ring_(ring_in(hca, command.inbox, hca.cqe_size)),
      uar_(command.inbox[{0xd, 3}]),
      record_(command.inbox.wide({0x38, 8})) {
  require(hca.eqs.contains(eq), "there is no EQ {}", eq);
  hca.check_uar(uar_);
  require(record_ % 8 == 0 && hca.card.dma_read(record_, 4)[{0, 4}] == 0,
          "the doorbell record is not aligned, or not 0");
  ring_.pages.claim(ring_.entries, ring_.stride);
}

bool Cq::full() const {
  return broken_ || since(hca_.card.dma_read(record_, 4)[{0, 4}]) >= ring_.entries - 1;
}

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
    hca_.raise(Event::cq_error, Block(32).set({4, 4}, number_).set({0xf, 1}, 1));
}

// The mark goes into the old ring. The driver moves what is before it up by one, into the new ring.
void Cq::resize(Command& command) {
  constexpr uint8_t kResizeMark = 0x16;
  OwnedRing next = ring_in(hca_, command.read(64), ring_.stride);
  command.subject = "resize";
  require(since(hca_.card.dma_read(record_, 4)[{0, 4}]) < next.entries, "the completions do not fit");
  ring_.push(Block(32).set({31, 1}, kResizeMark));
  next.produced = ring_.produced;
  for (uint32_t i = next.produced; i != next.produced + next.entries; ++i)
    next.pages.write((i % next.entries + 1) * next.stride - 32, Block(32).set(kPass, ~(i / next.entries)));
  ring_ = next;
}

// A request with the number of one that was answered is one that crossed the answer.
void Cq::arm(uint32_t uar, uint64_t doorbell) {
  const auto index = static_cast<uint32_t>(doorbell);
  const auto request = static_cast<uint32_t>(doorbell >> 56);
  const auto alarm = static_cast<Alarm>(request & 0xf);
  if (uar != uar_ || (alarm != Alarm::solicited && alarm != Alarm::any))
    throw Violation("CQ {} is armed with {:#x} through UAR {}", number_, doorbell, uar);
  if (hca_.card.dma_read(record_ + 4, 4)[{0, 4}] != (request << 24 | index))
    throw Violation("CQ {}: the doorbell and its record differ", number_);
  if (answered_sequence_ == request >> 4) return;
  sequence_ = request >> 4;
  alarm_ = std::max(alarm_, alarm);
  if (alarm_ == Alarm::any ? since(index) != 0 : after_solicited_ && since(*after_solicited_) < since(index))
    notify();
}

void Cq::notify() {
  alarm_ = Alarm::off;
  answered_sequence_ = sequence_;
  hca_.eqs.at(eq).push(Event::completion, Block(32).set({4, 4}, number_));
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

Srq::Srq(Hca& hca, Command& command)
    : pd(command.read(48)[{0x18, 4}]),
      domain(command.inbox[{6, 2}]),
      cq(command.inbox[{9, 3}]),
      number(command.modifier),
      hca_(hca),
      context_(command.inbox),
      pages_(hca.translation_at(context_, 0x10)),
      entries_(1U << context_[{0, 1, 0, 4}]),
      stride_(size_t{16} << context_[{4, 1, 0, 3}]) {
  hca.check_pd(pd);
  // Linux gives a basic SRQ the domain 0, and hands out domains from 1, whatever the firmware reserves.
  require(domain == 0 || hca.cqs.contains(cq), "there is no CQ {}", cq);
  if (domain != 0) command.subject = "xrc";
  require(context_[{1, 3}] == number, "the context is of SRQ {}", context_[{1, 3}]);
  require(stride_ >= 32 && stride_ <= 512 && entries_ <= 1U << kLogQueueEntries,
          "it has {} entries of {} bytes", entries_, stride_);
  pages_.check(entries_ * stride_, false);
  hca.card.locate(context_.wide(kSrqRecord), false);
}

Block Srq::query() const { return context_; }

void Srq::arm(uint32_t limit) {
  require(limit < entries_, "the limit is {}", limit);
  context_.set(kSrqLimit, limit);
}

uint32_t Srq::waiting() const {
  const auto count = static_cast<uint16_t>(hca_.card.dma_read(context_.wide(kSrqRecord), 4)[{0, 4}] - taken_);
  if (count + held_.size() >= entries_) throw Violation("SRQ {} has no spare entry to link to", number);
  return count;
}

std::optional<Receive> Srq::peek() const {
  if (waiting() == 0) return std::nullopt;
  if (next_ >= entries_ || held_.contains(next_))
    throw Violation("the list of SRQ {} leads to entry {}", number, next_);
  return Receive{next_, Receive::list_in(pages_.read(next_ * stride_, stride_), 16)};
}

void Srq::take() {
  held_.insert(next_);
  next_ = static_cast<uint16_t>(pages_.read(next_ * stride_, 4)[{2, 2}]);
  ++taken_;
  if (waiting() >= context_[kSrqLimit]) return;
  context_.set(kSrqLimit, 0);
  hca_.raise(Event::srq_limit, number);
}

}  // namespace rdmapmd::model::connectx3
