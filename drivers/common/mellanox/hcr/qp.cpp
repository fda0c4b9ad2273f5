#include "common/mellanox/hcr/qp.h"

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

uint32_t headers_size(ibv_qp_type type) {
  return kWqeHeaderSize + (type == IBV_QPT_UD ? sizeof(DatagramSegment) : sizeof(RaddrSegment));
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

uint32_t max_inline_for(const Capabilities& caps, ibv_qp_type type, uint32_t size) {
  const uint32_t start = headers_size(type);
  return size <= start ? 0
                       : size - start -
                             uint32_t{sizeof(Be32)} *
                                 ((size - 1) / caps.inline_boundary - start / caps.inline_boundary + 1);
}

WqSize size_send_queue(const Capabilities& caps, const rdmapmd_device_info& info, rdmapmd_qp_init& init) {
  const uint32_t max_wqe_size = caps.max_send_wqe_size;
  ibv_qp_cap& cap = init.cap;
  uint32_t size =
      std::bit_ceil(std::max(kMinSendWqeSize, headers_size(init.type) + 16 * std::max(cap.max_send_sge, 1U)));
  while (max_inline_for(caps, init.type, std::min(size, max_wqe_size)) < cap.max_inline_data) size *= 2;
  const WqSize wq_size = sq_size_for(caps, cap.max_send_wr, size);
  size = std::min(size, max_wqe_size);
  cap.max_send_wr = std::min(wq_size.entries - sq_headroom(caps, wq_size.stride),
                             static_cast<uint32_t>(info.attr.max_qp_wr));
  cap.max_send_sge =
      std::min((size - headers_size(init.type)) / 16, static_cast<uint32_t>(info.attr.max_sge));
  cap.max_inline_data = std::min(max_inline_for(caps, init.type, size), info.max_inline_data);
  return wq_size;
}

HcrQp::HcrQp(Hca& hca, const Attr& qp_attr, bool rq_first)
    : HwQp(qp_attr.type),
      attr(qp_attr),
      hca_(hca),
      sq_offset_(rq_first ? offset_after(attr.rq, attr.sq) : 0),
      rq_offset_(rq_first ? 0 : offset_after(attr.sq, attr.rq)),
      buffer_(hca, std::max(sq_offset_ + attr.sq.size(), rq_offset_ + attr.rq.size()), attr.pd,
              QueueBuffer::Writer::driver),
      rq_db_(hca.alloc_db_record(DoorbellRecord::Kind::rq, attr.uar, attr.number)) {
  number_ = attr.number;
  sq = {buffer_.data() + sq_offset_, attr.sq, attr.sq.entries - sq_headroom(hca.caps, attr.sq.stride)};
  rq = {buffer_.data() + rq_offset_, attr.rq, hca.caps.recv_wqe_header, *rq_db_->words};
  hca.map_contexts(hca.profile.qps, attr.number % hca.profile.qps.entries);
}

// The transport's code in the QPC. The default is XRC.
uint8_t HcrQp::service_type() const {
  switch (attr.type) {
    case IBV_QPT_RC: return 0;
    case IBV_QPT_UC: return 1;
    case IBV_QPT_UD: return 3;
    case kMlxQpType: return 7;
    default: return 6;
  }
}

void HcrQp::run(QpState to, InMailbox param, bool sqd_event) {
  hca_.hcr.run({transition_opcode(state_, to), attr.number | (sqd_event ? 1U << 31 : 0)}, param);
  state_ = to;
}

void HcrQp::reset() noexcept {
  const uint8_t any_to_reset_without_outbox = hca_.family == Family::connectx ? 2 : 3;
  if (std::exchange(state_, QpState::reset) == QpState::reset) return;
  hca_.hcr.run_teardown({Opcode::TO_RST_QP, attr.number, any_to_reset_without_outbox});
  sq.head = sq.tail = rq.head = rq.tail = 0;
  rq.update_db();
  init_wqes();
}

HwQp::Psns HcrQp::query() {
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
