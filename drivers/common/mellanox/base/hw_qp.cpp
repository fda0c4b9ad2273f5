#include "common/mellanox/base/hw_qp.h"

#include "wire/psn.h"

namespace rdmapmd::mellanox {

namespace {

Opcode transition_opcode(QpState from, QpState to) {
  using enum Opcode;
  switch (to) {
    case QpState::init: return from == QpState::reset ? RST2INIT_QP : INIT2INIT_QP;
    case QpState::rtr: return INIT2RTR_QP;
    case QpState::sqd: return from == QpState::rts ? RTS2SQD_QP : SQD2SQD_QP;
    case QpState::rts:
      if (from == QpState::rtr) return RTR2RTS_QP;
      return from == QpState::rts ? RTS2RTS_QP : from == QpState::sqe ? SQERR2RTS_QP : SQD2RTS_QP;
    default: return TO_ERR_QP;
  }
}

uint32_t offset_after(WqSize first, WqSize second) {
  return second.entries == 0
             ? 0
             : static_cast<uint32_t>((first.size() + second.stride - 1) & -size_t{second.stride});
}

}  // namespace

WqSize sq_size_for(const Capabilities& caps, uint32_t wrs, uint32_t size) {
  const uint32_t stride = std::bit_ceil(std::max(size, kMinSendWqeSize));
  return {std::bit_ceil(wrs + sq_headroom(caps, stride)), stride};
}

WqSize rq_size_for(const Capabilities& caps, uint32_t wrs, uint32_t sges) {
  const uint32_t size = caps.recv_wqe_header + sges * uint32_t{sizeof(DataSegment)};
  return {std::bit_ceil(wrs), std::bit_ceil(std::max(size, caps.min_rq_stride))};
}

HwQp::HwQp(Hca& hca, const Attr& qp_attr, bool rq_first)
    : attr(qp_attr),
      hca_(hca),
      sq_offset_(rq_first ? offset_after(attr.rq, attr.sq) : 0),
      rq_offset_(rq_first ? 0 : offset_after(attr.sq, attr.rq)),
      buffer_(hca, std::max(sq_offset_ + attr.sq.size(), rq_offset_ + attr.rq.size()), attr.pd,
              QueueBuffer::Writer::driver),
      rq_db_(hca.alloc_db_record(DoorbellRecord::Kind::rq, attr.uar, attr.number)),
      sq{buffer_.data() + sq_offset_, attr.sq, attr.sq.entries - sq_headroom(hca.caps, attr.sq.stride)},
      rq(buffer_.data() + rq_offset_, attr.rq, hca.caps.recv_wqe_header) {
  hca.map_contexts(hca.profile.qps, attr.number % hca.profile.qps.entries);
}

// The transport's code in the QPC. The default is XRC.
uint8_t HwQp::service_type() const {
  switch (attr.type) {
    case IBV_QPT_RC: return 0;
    case IBV_QPT_UC: return 1;
    case IBV_QPT_UD: return 3;
    case kMlxQpType: return 7;
    default: return 6;
  }
}

void HwQp::run(QpState to, InMailbox param, bool sqd_event) {
  hca_.hcr.run({transition_opcode(state_, to), attr.number | (sqd_event ? 1U << 31 : 0)}, param);
  state_ = to;
}

void HwQp::reset() noexcept {
  const uint8_t any_to_reset_without_outbox = hca_.family == Family::connectx ? 2 : 3;
  if (std::exchange(state_, QpState::reset) == QpState::reset) return;
  hca_.hcr.run_teardown({Opcode::TO_RST_QP, attr.number, any_to_reset_without_outbox});
  sq.head = sq.tail = rq.head = rq.tail = 0;
  update_rq_db();
  init_wqes();
}

HwQp::Psns HwQp::query() {
  struct Context {
    uint8_t state;  // in the high nibble
    Reserved<0x77> reserved0;
    Be32 next_send_psn;
    Reserved<24> reserved1;
    Be32 rnr_nextrecvpsn;
  };
  const Context context = hca_.hcr.query<QpParam<Context>>({Opcode::QUERY_QP, attr.number}).context;
  state_ = static_cast<QpState>(context.state >> 4);
  return {context.next_send_psn & wire::Psn::kMask, context.rnr_nextrecvpsn & wire::Psn::kMask};
}

}  // namespace rdmapmd::mellanox
