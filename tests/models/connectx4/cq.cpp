#include "models/connectx4/hca.h"
#include "models/mellanox/qp.h"

namespace rdmapmd::model::connectx4 {
namespace {

// The input of CREATE_CQ and MODIFY_CQ, which have the CQ context at 0x10.
namespace create_cq {
constexpr Field kEntrySize = bits(0x88, 3), kIgnoreOverrun = bits(0x8e, 1), kPageOffset = bits(0xd4, 6),
                kLogSize = bits(0xe3, 5), kUar = bits(0xe8, 24), kPeriod = bits(0x104, 12),
                kMaxCount = bits(0x110, 16), kEq = bits(0x120, 32), kLogPageSize = bits(0x143, 5),
                kRecord = bits(0x240, 64);
}  // namespace create_cq

}  // namespace

Cq::Ring::Ring(Hca& hca, const Input& in)
    : entries(1U << in[create_cq::kLogSize]),
      stride(cqe::kSize << in[create_cq::kEntrySize]),
      buffer(
          hca.memory,
          PageList::of_queue(in.at(Hca::kPageList), in[create_cq::kLogPageSize], in[create_cq::kPageOffset]),
          entries * stride, true) {
  require(entries <= 1U << hca.caps.log_max_cq_sz && stride <= 128, "the CQ has {} entries of {} bytes",
          entries, stride);
  require(buffer.all_end_with(stride, [](uint8_t last) { return last >> 4 == cqe::kInvalid; }),
          "a CQE of a new CQ does not have opcode 15");
}

// Moderation only delays events, so the model leaves it out.
Cq::Cq(uint32_t number, Hca& hca, const Input& in)
    : number_(number),
      hca_(hca),
      eq_(hca.eqs[in[create_cq::kEq]]),
      uar_(hca.uars[in[create_cq::kUar]]->number),
      ring_(std::make_unique<Ring>(hca, in)),
      consumer_(hca.memory, in.wide(create_cq::kRecord)),
      arm_record_(hca.memory, in.wide(create_cq::kRecord) + 4),
      ignores_overrun_(in.has(create_cq::kIgnoreOverrun)) {
  in.accept({create_cq::kPeriod, create_cq::kMaxCount});
  require(in.wide(create_cq::kRecord) % 8 == 0, "the doorbell record is not aligned");
  consumer_.require_zero();
}

// A resize ends the old ring with a CQE of its own. The driver copies the CQEs before that one.
void Cq::modify(Command& command) {
  constexpr uint32_t kModeration = 3, kSizeAndPages = 7;
  const uint32_t selected = command.in[bits(0x60, 32)];
  command.subject = command.op_mod() == 0 ? "moderation" : "resize";
  if (command.op_mod() == 0) {
    require((selected & ~kModeration) == 0, "the fields {:#x} cannot be modified", selected);
    return command.in.accept({create_cq::kPeriod, create_cq::kMaxCount});
  }
  require(command.op_mod() == 1 && selected == kSizeAndPages, "a resize selects the fields {:#x}", selected);
  auto next = std::make_unique<Ring>(hca_, command.in);
  require(!is_full() && since(consumer_.read()) < next->entries, "the pending CQEs do not fit");
  write(Block(cqe::kSize).set(cqe::kOpcode, cqe::kResize));
  ring_ = std::move(next);
}

bool Cq::is_full() const {
  if (has_overrun_ || ignores_overrun_) return has_overrun_;
  const uint32_t pending = since(consumer_.read());
  if (pending > ring_->entries) throw Violation("CQ {:#x}: the consumer index is not that of a CQE", number_);
  return pending == ring_->entries;
}

// An error CQE has only the numbers of its queue and its WQE, so the model fills the rest with junk.
bool Cq::push(Block entry, ibv_wc_status status, bool is_solicited) {
  if (is_full()) {
    overrun();
    return false;
  }
  entry.set(cqe::kTimestamp, cycles_of(hca_.card.now(), hca_.caps));
  if (status != IBV_WC_SUCCESS) {
    std::fill_n(entry.bytes.begin(), 0x20, 0xee);
    std::fill(&entry.bytes[cqe::kImmediate.offset], &entry.bytes[cqe::kSyndrome.offset], 0xee);
    entry.set(cqe::kSyndrome, mellanox::syndrome_of(status));
    entry.set(cqe::kOpcode,
              entry[cqe::kOpcode] == cqe::kRequester ? cqe::kRequesterError : cqe::kResponderError);
    is_solicited = true;
  }
  write(std::move(entry));
  if (is_solicited) after_solicited_ = produced_;
  if (arm_mode_ == ArmMode::any || (arm_mode_ == ArmMode::solicited && is_solicited)) notify();
  return true;
}

void Cq::write(Block entry) {
  entry.set(cqe::kOwner, produced_ / ring_->entries);
  const uint64_t end = (produced_++ % ring_->entries + 1) * ring_->stride;
  hca_.card.dma_write_entry(ring_->buffer.address(end - cqe::kSize), entry.bytes);
}

void Cq::overrun() {
  if (!std::exchange(has_overrun_, true))
    hca_.raise(Event::cq_error, Block(Eq::kEntrySize).set(eqe::kFailedCq, number_).set(eqe::kCqSyndrome, 1));
}

// An arm doorbell with the sequence number of the last event was rung before the driver saw that event, so it
// is ignored.
void Cq::arm(uint32_t uar, uint32_t request) {
  constexpr uint32_t kSolicitedOnly = 1 << 24, kReserved = 0xce000000;
  require(uar == uar_ && (request & kReserved) == 0, "CQ {:#x} is armed with {:#x} through UAR {}", number_,
          request, uar);
  require(request == arm_record_.read(), "CQ {:#x}: the arm doorbell and its doorbell record differ",
          number_);
  hca_.card.require_published(arm_record_.extent(), "a CQ's arm record");
  if (fired_sequence_ == request >> 28) return;
  sequence_ = request >> 28;
  arm_mode_ = std::max(arm_mode_, (request & kSolicitedOnly) != 0 ? ArmMode::solicited : ArmMode::any);
  if (arm_mode_ == ArmMode::any ? since(request) != 0
                                : after_solicited_ && since(*after_solicited_) < since(request))
    notify();
}

void Cq::notify() {
  arm_mode_ = ArmMode::off;
  fired_sequence_ = sequence_;
  eq_->push(Event::completion, Block(Eq::kEntrySize).set(eqe::kQueueNumber, number_));
}

}  // namespace rdmapmd::model::connectx4
