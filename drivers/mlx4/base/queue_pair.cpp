#include "mlx4/base/queue_pair.h"

namespace rdmapmd::mlx4 {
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

}  // namespace

// The ring with the wider entries comes first, so that all entries are aligned.
QueuePair::QueuePair(Hca& hca, uint32_t own_number, const Ties& ties, Shape send, Shape receive)
    : number(own_number),
      hca_(hca),
      ties_(ties),
      ring_(hca, send.size() + receive.size()),
      record_(hca),
      sends(ring_.data() + (receive.stride > send.stride ? receive.size() : 0), send),
      receives(ring_.data() + (receive.stride > send.stride ? 0 : send.size()), receive) {
  hca.provide_queues(hca.layout.qps, number % hca.layout.qps.entries);
}

void QueuePair::move(QpState to, QpChange change, bool tells_of_drain) {
  QpContext& context = change.context;
  context.state = static_cast<uint8_t>(static_cast<uint8_t>(to) << 4);
  context.service = ties_.service;
  context.flags = QpContext::kMigrated;
  context.pd = ties_.pd;
  context.receive_shape = receives.shape.code();
  context.send_shape = sends.shape.code();
  context.uar = ties_.uar;
  context.number = number;
  context.send_cq = ties_.send_cq;
  context.receive_cq = ties_.receive_cq;
  set_bits(context.requester, QpContext::kAckFrequency);
  if (ties_.srq) {
    set_bits(context.responder, QpContext::kNoCredits);
    context.srq = QpContext::kHasSrq | *ties_.srq;
  }
  if (state_ == QpState::reset) {
    context.placement = ring_.placement();
    context.xrc_domain = ties_.xrc_domain;
    if (!ties_.srq && ties_.service != QpService::xrc) context.record = record_.address();
  }
  hca_.commands.run({transition(state_, to), number | (tells_of_drain ? 1U << 31 : 0)}, bytes_of(change));
  state_ = to;
}

void QueuePair::reset() noexcept {
  constexpr uint8_t kAtOnce = 2;
  if (std::exchange(state_, QpState::reset) == QpState::reset) return;
  hca_.commands.insist({Opcode::TO_RST_QP, number, kAtOnce});
  sends.clear();
  receives.head = receives.tail = 0;
  publish_receives();
}

QpContext QueuePair::query() {
  const QpContext context = hca_.commands.ask<QpChange>({Opcode::QUERY_QP, number}).context;
  state_ = static_cast<QpState>(context.state >> 4);
  return context;
}

// Each UAR has a page of BlueFlame, after all the UARs, with two buffers that take turns.
bool QueuePair::ring_with_copy(bool& second_buffer) {
  const uint32_t index = sends.head - 1;
  auto& control = view<ControlSegment>(sends.at(index));
  const size_t size = ((control.size & 0x3f) * sizeof(DataSegment) + kChunk - 1) & -size_t{kChunk};
  if (size > hca_.can.blue_flame_size) return false;
  publish(control.size, control.size | number << 8);
  publish(control.owner_and_opcode, control.owner_and_opcode | (index & 0xffff) << 8);
  const size_t page = (size_t{hca_.can.uars.most} + ties_.uar) * Hca::kUarSize;
  hca_.doorbells.write_burst(
      page + (std::exchange(second_buffer, !second_buffer) ? hca_.can.blue_flame_size : 0),
      {reinterpret_cast<const uint64_t*>(&control), size / sizeof(uint64_t)});
  return true;
}

}  // namespace rdmapmd::mlx4
