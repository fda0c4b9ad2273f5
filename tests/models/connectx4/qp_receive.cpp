// The packets that reach a QP, and the completions that follow.
#include "models/connectx4/hca.h"

namespace rdmapmd::model::connectx4 {

void Qp::on_packet(const RxFrame& rx, const wire::Packet& packet) {
  if (state_ < State::rtr || state_ == State::error || kind == Kind::umr) return;
  if (transport_)
    on_connected_packet(rx, packet);
  else if (packet.traits.service == wire::Service::ud)
    on_datagram(rx, packet);
}

ReceiveQueue* Qp::receives() { return rq_ ? static_cast<ReceiveQueue*>(&*rq_) : srq_; }

Srq* Qp::find_xrc_srq(uint32_t srq) const {
  connectx4::Srq* found = hca_.srqs.find(srq);
  return found != nullptr && found->xrcd == xrcd_ && !found->is_broken ? found : nullptr;
}

std::optional<transport::XrcDomain::Srq> Qp::find(uint32_t srq) {
  connectx4::Srq* found = find_xrc_srq(srq);
  if (found == nullptr) return std::nullopt;
  srq_ = found;
  return transport_->xrc_srq(srq_->pd->number);
}

void Qp::forget(const connectx4::Srq& srq) {
  if (!receives_from(srq) || kind != Kind::xrc_target) return;
  (*transport_)->detach_srq(transport_->xrc_srq(srq.pd->number).receives);
  write_completions();
  srq_ = nullptr;
}

void Qp::on_connected_packet(const RxFrame& rx, const wire::Packet& packet) {
  if (rx.source != path_.destination || rx.version != path_.roce_version) return;
  counters_->count_request(packet);
  const connectx4::Srq* srq = kind != Kind::xrc_target   ? srq_
                              : packet.traits.has_xrceth ? find_xrc_srq(packet.srq())
                                                         : nullptr;
  const ReceiveQueue* queue = rq_ ? static_cast<const ReceiveQueue*>(&*rq_) : srq;
  const bool may_receive = queue != nullptr && mellanox::TransportQp::may_need_receive(packet);
  if (transport_->on_packet(packet, srq != nullptr ? srq->pd->number : pd(),
                            may_receive ? queue->peek() : std::nullopt,
                            may_receive && receive_cq_of(srq).is_full()))
    receives()->take();
  hca_.mkeys.bounce_buffers.flush();
  write_completions(packet.bth().solicited());
}

void Qp::on_datagram(const RxFrame& rx, const wire::Packet& packet) {
  const auto& deth = packet.extension<wire::Deth>();
  if (deth.qkey != context_[qpc::kQkey]) return hca_.port.count_qkey_violation();
  const bool is_own_multicast = packet.bth().destination_qp() == wire::kMulticastQp &&
                                deth.source_qp == number && hca_.port.has_gid(rx.source);
  if (is_own_multicast && context_.has(qpc::kBlockLoopback)) return;
  Bytes bytes(rx.grh->begin(), rx.grh->end());
  bytes.insert(bytes.end(), packet.payload, packet.payload + packet.size);
  auto wc = receives() != nullptr
                ? receives()->scatter(hca_, srq_ != nullptr ? srq_->pd->number : pd(), bytes)
                : std::nullopt;
  if (!wc) return counters_->stats.add(transport::Stat::rx_drop_no_receive);
  wc->src_qp = deth.source_qp;
  if (packet.traits.immediate) wc->imm_data = packet.imm_or_rkey(), wc->wc_flags = IBV_WC_WITH_IMM;
  complete_receive(*wc, packet.bth().solicited(), &rx);
  if (wc->status != IBV_WC_SUCCESS) fail(std::nullopt);
}

void Qp::complete_receive(const ibv_wc& wc, bool is_solicited, const RxFrame* datagram) {
  enum : uint8_t { kGrhOfV1, kIpv6, kIpv4 };
  const bool invalidates = (wc.wc_flags & IBV_WC_WITH_INV) != 0,
             has_immediate = (wc.wc_flags & IBV_WC_WITH_IMM) != 0;
  Block entry = Block(cqe::kSize)
                    .set(cqe::kQpn, number)
                    .set(cqe::kWqeIndex, wc.wr_id)
                    .set(cqe::kByteCount, wc.byte_len);
  entry.set(cqe::kOpcode, wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM ? cqe::kWriteWithImmediate
                          : invalidates                          ? cqe::kSendWithInvalidate
                          : has_immediate                        ? cqe::kSendWithImmediate
                                                                 : cqe::kSend);
  entry.set(cqe::kSrqnOrUserIndex, (kind == Kind::xrc_target ? srq_->user_index : user_index_)
                                       .value_or(srq_ != nullptr ? srq_->number : 0));
  entry.set(cqe::kSourceQp, wc.src_qp);
  if (invalidates || has_immediate)
    entry.set(cqe::kImmediate, invalidates ? wc.invalidated_rkey : be32toh(wc.imm_data));
  else if (kind == Kind::qp1)
    entry.set(cqe::kImmediate, wire::kDefaultPkey);
  if (datagram != nullptr) {
    entry.set(cqe::kGrh, 1)
        .set(cqe::kL3Type, datagram->version == 1       ? kGrhOfV1
                           : datagram->source.is_ipv4() ? kIpv4
                                                        : kIpv6);
    if (datagram->vlan_tag) entry.set(cqe::kHasVlan, 1).set(cqe::kVlanTag, *datagram->vlan_tag);
  }
  receives()->release(static_cast<uint16_t>(wc.wr_id));
  counters_->count_cqe(wc.status, false);
  if (!receive_cq_of(srq_).push(std::move(entry), wc.status, is_solicited)) hca_.overrun_qps.insert(number);
}

void Qp::write_completions(bool is_solicited) {
  while (const auto wc = transport_->poll_receive()) complete_receive(*wc, is_solicited);
  while (const auto wc = transport_->poll_send()) complete_send(wc->status, wc->byte_len);
  for (const ibv_event_type event : transport_->take_events()) {
    if (event == IBV_EVENT_CQ_ERR) receive_cq_of(srq_).overrun();
    if (const auto type = mellanox::event_of(event)) hca_.raise(*type, number);
  }
  if ((*transport_)->state() == IBV_QPS_SQE) state_ = State::sqe;
  if ((*transport_)->state() == IBV_QPS_ERR && state_ != State::error) enter_error();
  if (sq_ && sq_->has_waiting()) hca_.pending_qps.insert(number);
}

}  // namespace rdmapmd::model::connectx4
