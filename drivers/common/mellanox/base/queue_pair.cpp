#include "common/mellanox/base/queue_pair.h"

#include "wire/psn.h"

namespace rdmapmd::mellanox {

namespace {

Opcode transition(QpState from, QpState to) {
  using enum Opcode;
  switch (to) {
    case QpState::init: return from == QpState::reset ? RST2INIT_QP : INIT2INIT_QP;
    case QpState::rtr: return INIT2RTR_QP;
    case QpState::drained: return from == QpState::rts ? RTS2SQD_QP : SQD2SQD_QP;
    case QpState::rts:
      if (from == QpState::rtr) return RTR2RTS_QP;
      return from == QpState::rts ? RTS2RTS_QP : from == QpState::send_error ? SQERR2RTS_QP : SQD2RTS_QP;
    default: return TO_ERR_QP;
  }
}

uint32_t offset_after(Shape first, Shape second) {
  return second.entries == 0
             ? 0
             : static_cast<uint32_t>((first.size() + second.stride - 1) & -size_t{second.stride});
}

}  // namespace

Shape send_shape(const Capabilities& card, uint32_t requests, uint32_t size) {
  const uint32_t stride = std::bit_ceil(std::max(size, kLeastRequest));
  return {std::bit_ceil(requests + headroom(card, stride)), stride};
}

Shape receive_shape(const Capabilities& card, uint32_t requests, uint32_t parts) {
  const uint32_t size = card.receive_header + parts * uint32_t{sizeof(DataSegment)};
  return {std::bit_ceil(requests), std::bit_ceil(std::max(size, card.least_receive_stride))};
}

QueuePair::QueuePair(Hca& hca, const Ties& own_ties, bool receives_first)
    : ties(own_ties),
      hca_(hca),
      send_offset_(receives_first ? offset_after(ties.receive, ties.send) : 0),
      receive_offset_(receives_first ? 0 : offset_after(ties.send, ties.receive)),
      ring_(hca, std::max(send_offset_ + ties.send.size(), receive_offset_ + ties.receive.size()), ties.pd,
            Ring::Writer::driver),
      receives_record_(hca.make_record(Record::Kind::receives, ties.uar, ties.number)),
      sends{ring_.data() + send_offset_, ties.send, ties.send.entries - headroom(hca.can, ties.send.stride)},
      receives(ring_.data() + receive_offset_, ties.receive, hca.can.receive_header) {
  hca.provide_queues(hca.layout.qps, ties.number % hca.layout.qps.entries);
}

uint8_t QueuePair::service() const {
  switch (ties.type) {
    case IBV_QPT_RC: return 0;
    case IBV_QPT_UC: return 1;
    case IBV_QPT_UD: return 3;
    case kRawQp: return 7;
    default: return 6;
  }
}

void QueuePair::run(QpState to, Input change, bool tells_of_drain) {
  hca_.commands.run({transition(state_, to), ties.number | (tells_of_drain ? 1U << 31 : 0)}, change);
  state_ = to;
}

void QueuePair::reset() noexcept {
  const uint8_t at_once_and_with_no_answer = hca_.family == Family::connectx ? 2 : 3;
  if (std::exchange(state_, QpState::reset) == QpState::reset) return;
  hca_.commands.insist({Opcode::TO_RST_QP, ties.number, at_once_and_with_no_answer});
  sends.head = sends.tail = receives.head = receives.tail = 0;
  publish_receives();
  clear();
}

QueuePair::Psns QueuePair::query() {
  struct Context {
    uint8_t state;  // in the high half
    Unused<0x77> unused0;
    Be32 send_psn;
    Unused<24> unused1;
    Be32 rnr_timer_and_psn;
  };
  const Context context = hca_.commands.ask<QpChange<Context>>({Opcode::QUERY_QP, ties.number}).context;
  state_ = static_cast<QpState>(context.state >> 4);
  return {context.send_psn & wire::Psn::kMask, context.rnr_timer_and_psn & wire::Psn::kMask};
}

}  // namespace rdmapmd::mellanox
