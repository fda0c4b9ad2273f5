// What a QP does about congestion: it reports marked packets to its peer, and slows down when it is told to.
#include "transport/queue_pair.h"

namespace rdmapmd::transport {
namespace {

constexpr Time kNotificationInterval = std::chrono::microseconds(4);
// One for a response to a read, and one for a request.
constexpr uint32_t kPacedTurn = 2;
// Headers, ICRC, and what Ethernet adds.
constexpr uint32_t kFrameOverhead = 82;

}  // namespace

// Slowing down does not make a peer's ACKs fewer.
void QueuePair::on_mark(const wire::Packet& packet, Time now) {
  connection_.stats.add(Stat::rx_ecn_marked);
  if (connection_.service == wire::Service::ud || packet.traits.operation == wire::Operation::acknowledge ||
      connection_.route == nullptr || now < next_notification_)
    return;
  next_notification_ = now + kNotificationInterval;
  congested_ = notification_due_ = true;
  scheduler_.ready_.push_back(*this);
}

// Datagrams are not sent as ECN-capable, and anyone can send to a UD QP.
void QueuePair::on_notification(Time now) {
  if (state_ < IBV_QPS_RTR || state_ == IBV_QPS_ERR) return connection_.stats.add(Stat::rx_drop_qp_state);
  if (connection_.service == wire::Service::ud) return connection_.stats.add(Stat::rx_drop_service);
  connection_.stats.add(Stat::rx_cnps);
  pacer_.on_notification(now);
  requester_.expect_losses();
  congested_ = true;
}

void QueuePair::fill_congested(Batch& batch, Time now) {
  if (std::exchange(notification_due_, false)) {
    wire::TxPacket& packet = batch.add(connection_, {});
    packet.bth.opcode = wire::Opcode::congestion_notification;
    packet.bth.congestion_and_qp = connection_.peer_number | wire::Bth::kBackwardCongestion;
    packet.append(wire::Reserved16{});
    connection_.stats.add(Stat::tx_cnps);
  }
  congested_ = pacer_.limits();
  if (!congested_) return fill(batch, now);

  if (pacer_.due() <= now) {
    const uint32_t first = batch.size();
    batch.allow(kPacedTurn);
    fill(batch, now);
    for (const wire::TxPacket& packet : batch.packets().subspan(first))
      pacer_.on_sent(packet.size + kFrameOverhead, now);
  } else {
    responder_.fill(batch, 0);
  }
  if (pacer_.due() <= now || !(requester_.has_output() || responder_.has_output())) return;
  unlink();
  if (pacer_.due() < expiry) set_timer(pacer_.due());
}

}  // namespace rdmapmd::transport
