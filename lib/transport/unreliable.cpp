// The unreliable services, UC and UD: nothing is acknowledged or sent again.
#include "transport/requester.h"
#include "transport/responder.h"

namespace rdmapmd::transport {

// A request completes before the link has copied its packet, but no CQ is polled between the two.
BackPressure* Requester::fill_unreliably(Batch& batch, Time now) {
  while (!stalled_ && sending_ != queue_.tail() && !batch.full()) {
    SendRequest& request = queue_[sending_];
    if (paused_ && request.first_psn == next_)
      stalled_ = true;
    else if (request.is_local())
      run_local(request);
    else if (BackPressure* gate = send_unreliably(request, batch, now))
      return gate;
  }
  return nullptr;
}

BackPressure* Requester::send_unreliably(SendRequest& request, Batch& batch, Time now) {
  const bool datagram = connection_.service == wire::Service::ud;
  const auto qp = static_cast<uint32_t>(request.remote_address);
  const Router::RouteLookup way =
      datagram ? queue_.router().route_to(queue_.destination_of(sending_), qp, batch.size(), now)
               : Router::RouteLookup{connection_.route};
  if (way.closed != nullptr) return way.closed;

  const uint32_t offset = (next_ - request.first_psn) << connection_.mtu_log2;
  const uint32_t size = std::min(connection_.mtu(), request.length - offset);
  const wire::Deth deth{request.rkey, connection_.number};
  wire::TxPacket* packet = add_data(request, offset, size, false, batch, datagram ? &deth : nullptr);
  if (packet == nullptr) {
    fail(IBV_WC_LOC_PROT_ERR);
    return nullptr;
  }
  packet->route = way.route;
  if (datagram) packet->bth.congestion_and_qp = qp;
  unacknowledged_ = unsent_ = next_ += 1;
  if (offset + size != request.length) return nullptr;
  ++sending_;
  if (!queue_.retire(IBV_WC_SUCCESS, connection_.number)) failed_ = overran_cq_ = stalled_ = true;
  return nullptr;
}

// A message that lacks a packet is dropped whole, and the next first packet sets the sequence.
void Responder::on_unreliable(const wire::Packet& packet) {
  if (connection_.service == wire::Service::ud) return on_datagram(packet);
  const wire::Psn psn = packet.bth().psn();
  if (packet.traits.first) {
    message_ = Message::none;
    expected_ = psn;
  } else if (psn != expected_ || message_ == Message::none) {
    return abandon_message(Stat::rx_drop_out_of_sequence);
  }
  execute(packet, false);
}

void Responder::on_datagram(const wire::Packet& packet) {
  const auto& deth = packet.extension<wire::Deth>();
  if (deth.qkey != connection_.qkey) return connection_.stats.add(Stat::rx_drop_qkey);
  received_ = uint32_t{sizeof(wire::Grh)} + packet.size;
  // Any host can send this, so it must neither fail the QP nor take a receive from an SRQ.
  if (receives_->next_is_shorter_than(received_)) [[unlikely]]
    return connection_.stats.add(Stat::rx_drop_too_long);
  if (!take_receive()) return;
  const wire::Grh grh = wire::grh_of(packet.ip());
  const KeyTable& keys = connection_.keys;
  const bool in_place = receives_->exchange(*held_, packet, packet.payload - sizeof grh);
  if (in_place)
    connection_.stats.add(Stat::rx_in_place);
  else if (!keys.scatter(receives_->pd(), held_->scatter_list(), 0, grh.data(), sizeof grh) ||
           !keys.scatter(receives_->pd(), held_->scatter_list(), sizeof grh, packet.payload, packet.size))
    return fault({.receive_status = IBV_WC_LOC_PROT_ERR});
  if (ibv_wc* wc = complete(packet, IBV_WC_RECV)) {
    wc->src_qp = deth.source_qp & wire::kQpNumberMask;
    wc->wc_flags |= IBV_WC_GRH;
    // RoCE has no service level. Cards give the version of IP in its place, and UCX relies on that.
    wc->sl = packet.ip().is_v6() ? 1 : 2;
    // Last, since it takes the place of the headers.
    if (in_place) std::ranges::copy(grh, const_cast<uint8_t*>(packet.payload) - sizeof grh);
  }
}

void Responder::abandon_message(Stat cause) {
  connection_.stats.add(cause);
  message_ = Message::none;
}

}  // namespace rdmapmd::transport
