// The unreliable services, UC and UD: nothing is acknowledged or retransmitted.
#include "transport/requester.h"
#include "transport/responder.h"

namespace rdmapmd::transport {

// A WQE completes before the link has copied its payload. That is safe because no CQ is polled in between.
BackPressure* Requester::fill_unreliably(Batch& batch, Time now) {
  while (has_wqe_to_send() && !batch.full()) {
    SendWqe& wqe = queue_[next_wqe_];
    if (paused_ && wqe.first_psn == window_.next())
      stalled_ = true;
    else if (wqe.is_local())
      execute_local(wqe);
    else if (BackPressure* back_pressure = send_unreliably(wqe, batch, now))
      return back_pressure;
  }
  return nullptr;
}

BackPressure* Requester::send_unreliably(SendWqe& wqe, Batch& batch, Time now) {
  const bool datagram = connection_.service == wire::Service::ud;
  const auto qp = static_cast<uint32_t>(wqe.remote_address);
  const Router::RouteLookup lookup =
      datagram ? queue_.router().route_to(queue_.destination_of(next_wqe_), qp, batch.size(), now)
               : Router::RouteLookup{connection_.route};
  if (lookup.blocked_by != nullptr) return lookup.blocked_by;

  const uint32_t offset = offset_in(wqe);
  const uint32_t size = std::min(connection_.mtu(), wqe.length - offset);
  const wire::Deth deth{wqe.rkey, connection_.number};
  wire::TxPacket* packet = add_data(wqe, offset, size, false, batch, datagram ? &deth : nullptr);
  if (packet == nullptr) {
    fail_on_lkey();
    return nullptr;
  }
  packet->route = lookup.route;
  if (datagram) packet->bth.congestion_and_qp = qp;
  window_.on_sent_unreliably();
  if (offset + size != wqe.length) return nullptr;
  ++next_wqe_;
  if (!queue_.complete(IBV_WC_SUCCESS, connection_)) failed_ = overran_cq_ = stalled_ = true;
  return nullptr;
}

// UC drops the whole of a message that lacks a packet, and takes its expected PSN from the next first packet.
// So does check_psn() in Linux's rxe_resp.c.
void Responder::on_unreliable(const wire::Packet& packet) {
  if (connection_.service == wire::Service::ud) return on_ud_send(packet);
  const wire::Psn psn = packet.bth().psn();
  if (packet.traits.first) {
    message_ = Message::none;
    expected_ = psn;
  } else if (psn != expected_ || message_ == Message::none) {
    return drop_message(Stat::rx_drop_out_of_sequence);
  }
  execute(packet, false);
}

void Responder::on_ud_send(const wire::Packet& packet) {
  const auto& deth = packet.extension<wire::Deth>();
  if (deth.qkey != connection_.qkey) return connection_.stats.add(Stat::rx_drop_qkey);
  received_ = uint32_t{sizeof(wire::Grh)} + packet.size;
  // Any host can send a datagram that is too long, so that must neither fail the QP nor consume a WQE.
  if (receives_->next_is_shorter_than(received_)) [[unlikely]]
    return connection_.stats.add(Stat::rx_drop_too_long);
  if (!take_wqe()) return;
  const wire::Grh grh = wire::grh_of(packet.ip());
  const KeyTable& keys = connection_.keys;
  const bool in_place = receives_->exchange(*wqe_, packet, packet.payload - sizeof grh);
  if (in_place)
    connection_.stats.add(Stat::rx_in_place);
  else if (!keys.scatter(receives_->pd(), wqe_->sges(), 0, grh.data(), sizeof grh) ||
           !keys.scatter(receives_->pd(), wqe_->sges(), sizeof grh, packet.payload, packet.size))
    return fault({.cause = Cause::bad_receive_buffer, .receive_status = IBV_WC_LOC_PROT_ERR});
  if (ibv_wc* wc = complete(packet, IBV_WC_RECV)) {
    wc->src_qp = deth.source_qp & wire::kQpNumberMask;
    wc->wc_flags |= IBV_WC_GRH;
    // RoCE has no service level. HCAs report the IP version in its place, and UCX relies on that.
    wc->sl = packet.ip().is_v6() ? 1 : 2;
    // The GRH is written last, because it overwrites the packet's headers.
    if (in_place) std::ranges::copy(grh, const_cast<uint8_t*>(packet.payload) - sizeof grh);
  }
}

void Responder::drop_message(Stat cause) {
  connection_.stats.add(cause);
  message_ = Message::none;
}

}  // namespace rdmapmd::transport
