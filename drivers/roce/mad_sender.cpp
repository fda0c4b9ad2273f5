#include "roce/mad_sender.h"

#include "roce/group.h"

namespace rdmapmd::roce {

const cm::Mad* mad_in(const wire::Packet& packet) {
  const bool valid = packet.traits.service == wire::Service::ud && packet.size == sizeof(cm::Mad) &&
                     packet.extension<wire::Deth>().qkey == cm::kGsiQkey && packet.icrc_ok();
  return valid ? &view<cm::Mad>(packet.payload) : nullptr;
}

void MadSender::fill(transport::Batch& batch, Time now) {
  transport::Connection connection{group_.adapter.keys.table(), group_.stats.transport};
  const uint8_t traffic_class = group_.adapter.medium->properties.marking.class_for(0, false);
  group_.qp1.drain(now, [&](const Qp1::TxMad& next) {
    if (batch.full()) return Qp1::Sent::no_room;
    const auto [route, blocked] = group_.link->route_to({next.gid, {.type_of_service = traffic_class}},
                                                        next.dest_qp, batch.size(), now);
    if (blocked != nullptr) return Qp1::Sent::blocked;
    connection.route = route;
    connection.peer_number = next.dest_qp;
    const cm::Mad& mad = payloads_[batch.size()] = next.mad;
    batch
        .add(connection, {.opcode = wire::Opcode::datagram,
                          .psn = psn_ += 1,
                          .payload = reinterpret_cast<const uint8_t*>(&mad),
                          .payload_size = sizeof mad})
        .append(wire::Deth{cm::kGsiQkey, wire::kGsiQp});
    return Qp1::Sent::yes;
  });
}

bool MadSender::address(Qp1::TxMad& mad, const cm::Recipient& recipient) {
  mad.dest_qp = group_.link->management_qp(recipient);
  return true;
}

void MadSender::on_queued() {
  if (!group_.in_call()) group_.flush();
}

// Shared memory has no neighbours, so there it is a full ring that blocks a MAD.
void MadSender::count_drop(Qp1::Drop cause) {
  const bool stalled = cause == Qp1::Drop::queue_full ||
                       (cause == Qp1::Drop::blocked && group_.adapter.medium->properties.all_local);
  group_.stats.link.add(stalled ? LinkStat::tx_drop_port_stalled : LinkStat::tx_drop_no_neighbour);
}

bool MadSender::is_paused(const cm::Recipient& recipient, uint64_t& mark) {
  return group_.link->is_paused(recipient, mark);
}

}  // namespace rdmapmd::roce
