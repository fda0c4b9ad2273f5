// The HCA's main loop: it transmits packets, and steers received ones to QPs.
#include "models/mellanox/hca.h"
#include "models/mellanox/layout.h"

namespace rdmapmd::model::mellanox {

bool Hca::step() {
  constexpr int kBatches = 8;
  for (const uint32_t number : std::exchange(pending_qps, {})) qp(number).work();
  for (const auto& each : ports)
    for (Bytes& frame : std::exchange(each->loopback, {})) receive(each->wiring.number, std::move(frame));
  // Read the clock once. With two readings a timer could expire between them, and its completions would be
  // missed.
  const transport::Time start = now();
  const bool active = scheduler.has_output() || scheduler.deadline() <= start;
  scheduler.run_timers(start);
  for (int i = 0; i < kBatches && scheduler.has_output(); ++i) {
    scheduler.fill(batch, now());
    send_batch();
  }
  if (active) connections.for_each([](Connection& connection) { connection.write_completions(); });
  for (const uint32_t number : std::exchange(overrun_qps, {})) qp(number).fail(Event::qp_fatal);
  return active || std::ranges::any_of(ports, [](const auto& each) { return !each->loopback.empty(); });
}

void Hca::send_batch() {
  for (const wire::TxPacket& packet : batch.packets()) {
    const auto& path = static_cast<const Path&>(*packet.route);
    send(path.port, port(path.port).build_frame(path, packet));
  }
  batch.clear();
  mpt.flush_bounce_buffers();
}

void Hca::send(unsigned from, Bytes frame) {
  Port& own = port(from);
  if (!own.running) return;
  own.traffic[2] += 1;
  own.traffic[3] += frame.size();
  if (own.route(frame) && own.wiring.has_link) card.host.transmit(std::move(frame));
}

void Hca::receive(unsigned at, Bytes frame) {
  Port& own = port(at);
  const auto rx = own.running ? own.accept(std::move(frame)) : std::nullopt;
  if (!rx) return;
  own.traffic[0] += 1;
  own.traffic[1] += rx->frame.size();
  if (auto response = own.answer(*rx))
    send(at, std::move(*response));
  else if (rx->bth_offset != 0)
    receive_packet(at, *rx);
  else
    on_raw_frame(at, *rx);
}

void Hca::receive_packet(unsigned at, const RxFrame& rx) {
  const auto packet = rx.packet();
  if (!packet) return;
  const wire::Bth& bth = packet->bth();
  std::vector<uint32_t> numbers{bth.destination_qp()};
  if (bth.destination_qp() == wire::kMulticastQp)
    numbers = members_of(rx.destination, 0);
  else if (bth.destination_qp() <= wire::kGsiQp)
    numbers = {special_qps.at(bth.destination_qp()).value_or(0) + at - 1};
  for (const uint32_t number : numbers)
    if (qps.contains(number) && qp(number).port() == at) qp(number).on_packet(rx, *packet);
}

// MGID_HASH has four values, from the first bucket to the last, so that drivers must chain MGM entries.
uint32_t Hca::hash_of(const wire::Address& gid) const { return gid.bytes.back() % 4 * (mgm_buckets - 1) / 3; }

std::vector<uint32_t> Hca::members_of(const wire::Address& gid, uint32_t protocol) const {
  for (uint32_t index = hash_of(gid), steps = 0; mgm_entries.contains(index);) {
    const Block& mgm_entry = mgm_entries.at(index);
    if (mgm_entry.raw<wire::Address>(16) == gid && mgm_entry[mgm::kProtocol] == protocol)
      return qpns_of(mgm_entry);
    if ((index = mgm_entry[mgm::kNextIndex]) == 0) break;
    if (++steps > mgm_entries.size()) throw Violation("an MGM hash chain has a loop");
  }
  return {};
}

}  // namespace rdmapmd::model::mellanox
