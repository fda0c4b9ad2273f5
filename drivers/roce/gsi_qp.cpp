#include "roce/gsi_qp.h"

#include "rdmadev/diagnostics.h"

namespace rdmapmd::roce {

const cm::Mad* mad_in(const wire::Packet& packet) {
  const bool valid = packet.traits.service == wire::Service::ud && packet.size == sizeof(cm::Mad) &&
                     packet.extension<wire::Deth>().qkey == cm::kGsiQkey && packet.icrc_ok();
  return valid ? &view<cm::Mad>(packet.payload) : nullptr;
}

GsiQp::GsiQp(rdmapmd::Group& group, GroupContext& context, Link& link)
    : group_(group),
      context_(context),
      router_(link.router()),
      qp1_(group,
           {context.cm_id_prefix, context.medium(), link.port_space(), *this, context.clock, kMaxBlocked}) {}

void GsiQp::fill(transport::Batch& batch, Time now) {
  transport::Connection connection{context_.device.keys.table(), context_.stats.transport};
  const uint8_t traffic_class = context_.medium().properties.marking.class_for(0, false);
  qp1_.drain(now, [&](const Qp1::TxMad& next) {
    if (batch.full()) return Qp1::Sent::no_room;
    const auto [route, blocked] =
        router_.route_to({next.gid, {.type_of_service = traffic_class}}, next.dest_qp, batch.size(), now);
    if (blocked != nullptr) return Qp1::Sent::blocked;
    connection.route = route;
    connection.dest_qp_num = next.dest_qp;
    const cm::Mad& mad = payloads_[batch.size()] = next.mad;
    batch
        .add(connection, {.opcode = wire::Opcode::ud_send_only,
                          .psn = psn_ += 1,
                          .payload = reinterpret_cast<const uint8_t*>(&mad),
                          .payload_size = sizeof mad})
        .append(wire::Deth{cm::kGsiQkey, wire::kGsiQp});
    return Qp1::Sent::yes;
  });
}

bool GsiQp::address(Qp1::TxMad& mad, const cm::Recipient& recipient) {
  mad.dest_qp = router_.gsi_qp_for(mad.gid, recipient);
  return true;
}

// A MAD that is queued during a poll leaves with that poll's other packets.
void GsiQp::on_queued() {
  if (!context_.activity.in_call()) group_.flush();
}

// Shared memory has no neighbours to resolve, so there a blocked MAD means a full ring.
void GsiQp::count_drop(Qp1::Drop cause, const wire::Address& gid) {
  const bool stalled = cause == Qp1::Drop::queue_full ||
                       (cause == Qp1::Drop::blocked && context_.medium().properties.has_rings);
  context_.stats.link.add(stalled ? LinkStat::tx_drop_port_stalled : LinkStat::tx_drop_no_neighbour);
  if (stalled || cause != Qp1::Drop::blocked || std::exchange(last_unresolved_, gid) == gid) return;
  try_quietly([&] {
    kCmLog(RTE_LOG_WARNING, "cannot reach {}: its next hop does not answer ARP or neighbour discovery",
           address_text(gid.gid()));
  });
}

bool GsiQp::is_paused(const wire::Address& gid, const cm::Recipient& recipient, uint64_t& mark) {
  return router_.is_paused(gid, recipient, mark);
}

}  // namespace rdmapmd::roce
