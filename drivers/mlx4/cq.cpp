#include "mlx4/cq.h"

#include "mlx4/qp.h"
#include "rdmadev/pool_feed.h"

namespace rdmapmd::mlx4 {
namespace {

ibv_wc_status status_of(uint8_t syndrome) {
  switch (syndrome) {
    case 0x01: return IBV_WC_LOC_LEN_ERR;
    case 0x02: return IBV_WC_LOC_QP_OP_ERR;
    case 0x04: return IBV_WC_LOC_PROT_ERR;
    case 0x05: return IBV_WC_WR_FLUSH_ERR;
    case 0x06: return IBV_WC_MW_BIND_ERR;
    case 0x10: return IBV_WC_BAD_RESP_ERR;
    case 0x11: return IBV_WC_LOC_ACCESS_ERR;
    case 0x12: return IBV_WC_REM_INV_REQ_ERR;
    case 0x13: return IBV_WC_REM_ACCESS_ERR;
    case 0x14: return IBV_WC_REM_OP_ERR;
    case 0x15: return IBV_WC_RETRY_EXC_ERR;
    case 0x16: return IBV_WC_RNR_RETRY_EXC_ERR;
    case 0x22: return IBV_WC_REM_ABORT_ERR;
    default: return IBV_WC_GENERAL_ERR;
  }
}

void describe_error(const Cqe& cqe, ibv_wc& wc) {
  wc.status = status_of(cqe.syndrome);
  wc.vendor_err = cqe.vendor_syndrome;
}

void describe_send(const Cqe& cqe, ibv_wc& wc) {
  using enum SendOpcode;
  if (cqe.opcode() == Cqe::kError) [[unlikely]]
    return describe_error(cqe, wc);
  const auto is = [&](ibv_wc_opcode opcode, uint32_t length = 0) {
    std::tie(wc.opcode, wc.byte_len) = std::pair(opcode, length);
  };
  switch (SendOpcode{cqe.opcode()}) {
    case write:
    case write_immediate: return is(IBV_WC_RDMA_WRITE);
    case read: return is(IBV_WC_RDMA_READ, cqe.length);
    case compare_swap: return is(IBV_WC_COMP_SWAP, sizeof(uint64_t));
    case fetch_add: return is(IBV_WC_FETCH_ADD, sizeof(uint64_t));
    case bind: return is(IBV_WC_BIND_MW);
    case invalidate: return is(IBV_WC_LOCAL_INV);
    default: return is(IBV_WC_SEND);
  }
}

void describe_receive(const Cqe& cqe, ibv_wc& wc) {
  wc.opcode = IBV_WC_RECV;
  if (cqe.opcode() != Cqe::kSend) {
    if (cqe.opcode() == Cqe::kError) [[unlikely]]
      return describe_error(cqe, wc);
    const bool invalidates = cqe.opcode() == Cqe::kSendInvalidate;
    if (cqe.opcode() == Cqe::kWriteImmediate) wc.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
    wc.wc_flags = invalidates ? IBV_WC_WITH_INV : IBV_WC_WITH_IMM;
    wc.imm_data = invalidates ? uint32_t{cqe.immediate} : std::bit_cast<uint32_t>(cqe.immediate);
  }
  wc.byte_len = cqe.length;
  if ((cqe.grh_and_source_qp & Cqe::kHasGrh) == 0) return;  // the rest is for datagrams
  wc.src_qp = cqe.grh_and_source_qp & Cqe::kNumberBits;
  wc.wc_flags |= IBV_WC_GRH;
  if ((cqe.tagged_and_qp & Cqe::kTagged) != 0) wc.sl = static_cast<uint8_t>(cqe.vlan >> 13);
}

void complete(const Cqe& cqe, Qp* const* qps, size_t mask, Srq* const* xrc_srqs, ibv_wc& wc) {
  Qp* const qp = qps[cqe.qp() & mask];
  wc = {.qp_num = cqe.qp()};
  if (cqe.is_of_send()) {
    wc.wr_id = qp->sends.complete(cqe.index);
    return describe_send(cqe, wc);
  }
  describe_receive(cqe, wc);
  Srq* const srq = cqe.is_of_target() ? xrc_srqs[cqe.srq()] : qp->srq;
  if (srq == nullptr) {
    wc.wr_id = qp->card.receives.complete();
    return;
  }
  wc.wr_id = srq->release(cqe.index);
  if (!srq->is_pool_fed()) return;
  wc.wc_flags |= RDMAPMD_WC_MBUF;
  set_mbuf_lengths({&wc, 1});
}

}  // namespace

Cq::Cq(Group& owner, rdmapmd_cq_init& init)
    : rdmapmd::Cq(owner, init),
      ring(owner.adapter.hca, init.entries, owner.uar(), owner.eq()),
      group_(owner),
      subscription_(owner.adapter.router, {EventRouter::Kind::cq, ring.number()}, owner.inbox, *this) {
  // Any notification with this number is of an earlier CQ.
  owner.collect_notifications();
  owner.cqs[ring.number()] = this;
  init.entries = ring.capacity();
}

Cq::~Cq() { group_.cqs.erase(ring.number()); }

// Only a poll that finds nothing has the time to see whether the card still lives.
size_t Cq::poll(std::span<ibv_wc> completions) {
  Qp* const* const qps = group_.adapter.qps_by_index.data();
  const size_t mask = group_.adapter.qps_by_index.size() - 1;
  const size_t count = ring.drain(completions.size(), [&](const Cqe& cqe, size_t i) {
    complete(cqe, qps, mask, group_.adapter.xrc_srqs.data(), completions[i]);
  });
  if (count != 0) {
    group_.advance(group_.clock.now());
    return count;
  }
  if (group_.has_failed()) [[unlikely]]
    return poll_without_card(completions);
  group_.progress();
  return 0;
}

size_t Cq::poll_without_card(std::span<ibv_wc> completions) {
  size_t count = 0;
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
  ring.arm(solicited_only, ring.waiting());
}

void Cq::on_event(EventType type) {
  if (type == EventType::cq_error) return events.raise(IBV_EVENT_CQ_ERR);
  ring.note_event();
  notify();
}

void Cq::notify() {
  if (std::exchange(armed_, false)) group_.notified.push_back(*this);
}

}  // namespace rdmapmd::mlx4
