// Frames on their way out of a running card, and into its QPs.
#include "models/mellanox/hca.h"

namespace rdmapmd::model::mellanox {

bool Hca::step() {
  constexpr int kBatches = 8;
  for (const uint32_t number : std::exchange(due, {})) qp(number).work();
  for (const auto& each : ports)
    for (Bytes& frame : std::exchange(each->looped, {})) receive(each->wiring.number, std::move(frame));
  // One reading of the clock, or a timer could expire unseen between two.
  const transport::Time start = now();
  const bool active = scheduler.has_output() || scheduler.deadline() <= start;
  scheduler.run_timers(start);
  for (int i = 0; i < kBatches && scheduler.has_output(); ++i) {
    scheduler.fill(batch, now());
    send_batch();
  }
  if (active) connections.for_each([](Connection& connection) { connection.settle(); });
  for (const uint32_t number : std::exchange(overran, {})) qp(number).fail(Event::qp_fatal);
  return active || std::ranges::any_of(ports, [](const auto& each) { return !each->looped.empty(); });
}

void Hca::send_batch() {
  for (const wire::TxPacket& packet : batch.packets()) {
    const auto& path = static_cast<const Path&>(*packet.route);
    send(path.port, port(path.port).frame_of(path, packet));
  }
  batch.clear();
  keys.settle();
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
  const auto arrival = own.running ? own.admit(std::move(frame)) : std::nullopt;
  if (!arrival) return;
  own.traffic[0] += 1;
  own.traffic[1] += arrival->frame.size();
  if (arrival->headers != 0)
    receive_packet(at, *arrival);
  else
    on_other_frame(at, *arrival);
}

void Hca::receive_packet(unsigned at, const Arrival& arrival) {
  const uint8_t* frame = arrival.frame.data();
  const auto& bth = view<wire::Bth>(frame + arrival.headers);
  const wire::OpcodeTraits traits = wire::traits_of(bth.opcode);
  const size_t start = arrival.headers + sizeof bth + traits.extension_size;
  const size_t end = arrival.end - wire::kIcrcSize;
  if (start + bth.padding() > end || end - start > kPage) return;
  const wire::Packet packet{frame + sizeof(wire::Ethernet),
                            nullptr,
                            &bth,
                            frame + start,
                            static_cast<uint32_t>(end - start - bth.padding()),
                            traits};

  std::vector<uint32_t> numbers{bth.destination_qp()};
  if (bth.destination_qp() == wire::kMulticastQp)
    numbers = members_of(arrival.destination, 0);
  else if (bth.destination_qp() <= wire::kGsiQp)
    numbers = {special_qps.at(bth.destination_qp()).value_or(0) + at - 1};
  for (const uint32_t number : numbers)
    if (qps.contains(number) && qp(number).port() == at) qp(number).on_packet(arrival, packet);
}

// A poor hash, so that drivers have to chain.
uint32_t Hca::hash_of(const wire::Address& gid) const { return gid.bytes.back() % 4 % buckets; }

std::vector<uint32_t> Hca::members_of(const wire::Address& gid, uint32_t protocol) const {
  for (uint32_t index = hash_of(gid), steps = 0; groups.contains(index);) {
    const Block& group = groups.at(index);
    if (group.raw<wire::Address>(16) == gid && group[{4, 1, 6}] == protocol) return members_in(group);
    if ((index = group[{0, 4, 6}]) == 0) break;
    if (++steps > groups.size()) throw Violation("the multicast table has a loop");
  }
  return {};
}

}  // namespace rdmapmd::model::mellanox
