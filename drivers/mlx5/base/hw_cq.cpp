#include "mlx5/base/hw_cq.h"

namespace rdmapmd::mlx5 {
namespace {

constexpr uint32_t kCqc = 0x80;
namespace cqc {
constexpr Field log_cq_size{0x63, 5}, uar_page{0x68, 24}, c_eqn{0xa0, 32}, dbr_addr{0x1c0, 64};
}

std::unique_ptr<QueueMemory> make_cq_memory(Hca& hca, uint32_t entries) {
  auto memory = std::make_unique<QueueMemory>(hca.dma, entries * sizeof(Cqe));
  for (Cqe& cqe : std::span(&view<Cqe>(memory->data()), entries)) cqe.op_own = Cqe::kInvalid << 4;
  return memory;
}

}  // namespace

HwCq::HwCq(Hca& hca, uint32_t min_entries, const Uar& uar, const Eq& eq)
    : mellanox::HwCq(hca.health, min_entries, hca.caps.max_cq_entries, offsetof(Cqe, opcode_qpn)),
      hca_(hca),
      uar_(uar),
      memory_(make_cq_memory(hca, entries_)),
      db_record_(hca.dma),
      object_(create(eq)) {}

Object HwCq::create(const Eq& eq) {
  using namespace cqc;
  Mailbox<0x110> input(Op::CREATE_CQ);
  input.set_in(kCqc, {{log_cq_size, log2_of(entries_)},
                      {uar_page, uar_.number},
                      {c_eqn, eq.number()},
                      {dbr_addr, db_record_.address()}});
  return {hca_.commands, input, Op::DESTROY_CQ, memory_->pages(entries_ * sizeof(Cqe))};
}

DecodedCqe HwCq::decode(uint64_t index) const {
  const auto& cqe = view<Cqe>(cqe_at(index));
  DecodedCqe completion{{.qp_num = cqe.qpn()}, cqe.is_send(), cqe.wqe_counter};
  if (cqe.opcode() == Cqe::kRequestError) decode_error(cqe, completion.wc);
  if (completion.is_send) return completion;
  decode_receive(cqe, completion.wc, [] {});
  completion.srqn = cqe.srqn();
  return completion;
}

void HwCq::copy_cqe(uint64_t from, const QueueMemory& memory, uint32_t entries, uint64_t to) const {
  Cqe cqe = view<Cqe>(cqe_at(from));
  cqe.op_own = static_cast<uint8_t>((cqe.op_own & ~1) | ((to & entries) != 0 ? 1 : 0));
  view<Cqe>(memory.data() + (to & (entries - 1)) * sizeof(Cqe)) = cqe;
}

// The HCA ends the old buffer with a resize CQE, which uses up one index (copy_resize_cqes).
void HwCq::switch_buffer(uint32_t entries) {
  constexpr uint32_t kResize = 1, kSizeAndPages = 7;
  constexpr Field kFieldSelect{0x60, 32};
  if (!hca_.caps.cq_resize) throw Failure(EOPNOTSUPP, "the card's firmware cannot resize a CQ");
  auto memory = make_cq_memory(hca_, entries);
  Mailbox<0x110> input(Op::MODIFY_CQ, kResize);
  input.set(kObjectNumber, number())
      .set(kFieldSelect, kSizeAndPages)
      .set(kCqc + cqc::log_cq_size, log2_of(entries));
  hca_.commands.run(input, memory->pages(entries * sizeof(Cqe)));
  for (uint32_t i = 0, count = occupied(); i + 1 < count; ++i)
    copy_cqe(consumer_index_ + i, *memory, entries, consumer_index_ + i + 1);
  memory_ = std::move(memory);
  entries_ = entries;
  discard(1);
}

// The request is written to the doorbell record first, in case the HCA drops the doorbell (mlx5_cq_arm).
void HwCq::arm(bool solicited_only, uint32_t skipped) {
  constexpr size_t kCqDoorbell = 0x20;
  constexpr uint32_t kSolicitedOnly = 1 << 24;
  const uint32_t request =
      arm_sn_ % 4 << 28 | (solicited_only ? kSolicitedOnly : 0) | ((consumer_index() + skipped) & 0xffffff);
  publish(db_record_.second(), request);
  uar_.write64(kCqDoorbell, uint64_t{request} << 32 | number());
}

}  // namespace rdmapmd::mlx5
