#include "models/mellanox/queues.h"

#include "models/mellanox/hca.h"
#include "models/mellanox/layout.h"

namespace rdmapmd::model::mellanox {
namespace {

constexpr Field kOwnerBit{31, 1, 7};
constexpr Field kSrqLimit{0x1c, 2};

}  // namespace

EntryRing::EntryRing(const MttRange& own_pages, uint32_t log_entries, size_t own_stride, bool toggles)
    : pages(own_pages), entries(1U << log_entries), stride(own_stride), owner_toggles(toggles) {
  require(log_entries <= kLogMaxEqes, "the ring has 2^{} entries", log_entries);
  pages.check(entries * stride, true);
}

// ConnectX sets the ownership bits itself. InfiniHost needs the driver to have set them.
void EntryRing::take_over() const {
  if (owner_toggles) return pages.set_owner_bits(entries, stride);
  for (const uint32_t index : {0U, entries - 1})
    require(pages.read(index * stride, 32).has(kOwnerBit), "entry {} of a new ring is software's", index);
}

void EntryRing::push(Block entry) {
  const uint64_t offset = (produced % entries + 1) * stride - 32;
  if (!owner_toggles && !pages.read(offset, 32).has(kOwnerBit))
    throw Violation("CQE or EQE {} is still owned by software", produced);
  pages.write(offset, entry.set(kOwnerBit, owner_toggles ? produced / entries : 0));
  ++produced;
}

Eq::Eq(Function& card, const EntryRing& ring, unsigned vector, bool armed)
    : card_(card), ring_(ring), vector_(vector), armed_(armed) {
  require(vector_ < kVectors, "there is no vector {}", vector_);
  ring_.take_over();
}

void Eq::push(Event type, Block entry) {
  if (((ring_.produced - consumed_) & 0xffffff) >= ring_.entries) throw Violation("an EQ overflows");
  ring_.push(entry.set(eqe::kType, static_cast<uint8_t>(type)));
  notify();
}

void Eq::consume(uint32_t index) {
  if (((index - consumed_) & 0xffffff) > ((ring_.produced - consumed_) & 0xffffff))
    throw Violation("an EQ's consumer index goes back, or ahead of its producer index");
  consumed_ = index;
}

void Eq::arm() {
  armed_ = true;
  notify();
}

void Eq::notify() {
  if (((ring_.produced - consumed_) & 0xffffff) != 0 && std::exchange(armed_, false)) card_.signal(vector_);
}

Cq::Cq(Hca& hca, const EntryRing& ring, Attributes own_attributes)
    : attributes(std::move(own_attributes)), hca_(hca), ring_(ring) {
  require(hca.eqs.contains(attributes.eq), "there is no EQ {}", attributes.eq);
  hca.check_uar(attributes.uar);
  require(ring_.entries <= 1U << hca.caps.log_cqes, "the CQ has {} entries", ring_.entries);
  attributes.consumer.require_zero(hca.card);
  ring_.take_over();
}

bool Cq::full() const {
  if (broken_) return true;
  const uint32_t pending = since(attributes.consumer.counter());
  if (pending > ring_.entries)
    throw Violation("CQ {}: the consumer index is not that of a CQE", attributes.number);
  return pending >= ring_.entries - 1;
}

bool Cq::push(const Block& entry, bool solicited) {
  if (full()) {
    overrun();
    return false;
  }
  ring_.push(entry);
  if (solicited) after_solicited_ = ring_.produced;
  if (arm_mode_ == ArmMode::any || (arm_mode_ == ArmMode::solicited && solicited)) notify();
  return true;
}

void Cq::overrun() {
  if (!std::exchange(broken_, true))
    hca_.raise(Event::cq_error, Block(32).set(eqe::kQueueNumber, attributes.number).set(eqe::kCqSyndrome, 1));
}

// The driver copies the pending CQEs to the new ring. ConnectX ends the old ring with a resize CQE, which
// advances the producer index by one.
void Cq::resize(EntryRing next) {
  constexpr uint8_t kResizeOpcode = 0x16;
  require(since(attributes.consumer.counter()) < next.entries, "the pending CQEs do not fit");
  require(next.entries <= 1U << hca_.caps.log_cqes, "the CQ has {} entries", next.entries);
  if (ring_.owner_toggles) ring_.push(Block(32).set({31, 1}, kResizeOpcode));
  next.produced = ring_.produced;
  for (uint32_t i = next.produced; ring_.owner_toggles && i != next.produced + next.entries; ++i)
    next.pages.write((i % next.entries + 1) * next.stride - 32,
                     Block(32).set(kOwnerBit, ~(i / next.entries)));
  ring_ = next;
}

// An arm doorbell with the sequence number of the last event was rung before the driver saw that event, so it
// is ignored.
void Cq::arm(uint32_t uar, uint64_t doorbell) {
  const auto index = static_cast<uint32_t>(doorbell);
  const auto command = static_cast<uint32_t>(doorbell >> 56);
  const auto mode = static_cast<ArmMode>(command & 0xf);
  if (uar != attributes.uar || (mode != ArmMode::solicited && mode != ArmMode::any))
    throw Violation("CQ {} is armed with {:#x} through UAR {}", attributes.number, doorbell, uar);
  if (!attributes.matches_arm_record(command, index))
    throw Violation("CQ {}: the arm doorbell and its doorbell record differ", attributes.number);
  if (fired_sequence_ == command >> 4) return;
  sequence_ = command >> 4;
  arm_mode_ = std::max(arm_mode_, mode);
  if (arm_mode_ == ArmMode::any ? since(index) != 0
                                : after_solicited_ && since(*after_solicited_) < since(index))
    notify();
}

void Cq::notify() {
  arm_mode_ = ArmMode::off;
  fired_sequence_ = sequence_;
  hca_.eqs.at(attributes.eq).push(Event::completion, Block(32).set(eqe::kQueueNumber, attributes.number));
}

std::vector<ibv_sge> ReceiveWqe::parse_sges(const Block& entry, size_t offset) {
  constexpr uint32_t kInvalidLkey = 0x100;
  std::vector<ibv_sge> list;
  for (; offset < entry.bytes.size() && entry[{offset + 4, 4}] != kInvalidLkey; offset += 16) {
    const uint32_t length = entry[{offset, 4}];
    list.push_back({entry.wide({offset + 8, 8}), length == 0 ? 1U << 31 : length, entry[{offset + 4, 4}]});
  }
  return list;
}

Srq::Srq(Hca& hca, const Command& command, const Attributes& attributes)
    : pd(attributes.pd),
      domain(attributes.domain),
      cq(attributes.cq),
      number(command.in_modifier),
      stride(size_t{16} << attributes.log_stride),
      hca_(hca),
      context_(command.inbox),
      attributes_(attributes),
      entries_(1U << context_[srqc::kLogSize]) {
  hca.check_pd(pd);
  require(context_[srqc::kSrqn] == number, "the context is of SRQ {}", context_[srqc::kSrqn]);
  require(stride >= 32 && stride <= hca.caps.receive_wqe_bytes && entries_ <= 1U << hca.caps.log_wqes,
          "it has {} entries of {} bytes", entries_, stride);
  attributes.pages.check(entries_ * stride, false);
  wqes_watch_ = attributes.pages.watch(0, entries_ * stride);
  record_watch_ = attributes.posted.start(hca.card);
}

Block Srq::query() const { return context_; }

void Srq::arm(uint32_t limit) {
  require(limit < entries_, "the limit is {}", limit);
  context_.set(kSrqLimit, limit);
}

uint32_t Srq::waiting() const {
  const auto count = static_cast<uint16_t>(attributes_.posted.counter() - taken_);
  if (count + held_.size() >= entries_) throw Violation("SRQ {} has no spare WQE to link to", number);
  return count;
}

std::optional<ReceiveWqe> Srq::peek() const {
  if (waiting() == 0) return std::nullopt;
  if (next_ >= entries_ || held_.contains(next_))
    throw Violation("the list of SRQ {} leads to WQE {}", number, next_);
  hca_.card.require_ordered(attributes_.pages.extent(next_ * stride, stride), attributes_.posted.extent(),
                            "an SRQ's WQE");
  return ReceiveWqe{next_, ReceiveWqe::parse_sges(attributes_.pages.read(next_ * stride, stride), 16)};
}

void Srq::take() {
  held_.insert(next_);
  next_ = static_cast<uint16_t>(attributes_.next_index(attributes_.pages.read(next_ * stride, 4)));
  ++taken_;
  if (waiting() >= context_[kSrqLimit]) return;
  context_.set(kSrqLimit, 0);
  hca_.raise(Event::srq_limit, number);
}

}  // namespace rdmapmd::model::mellanox
