// Frames on their way out of a running card, and into its QPs.
#include "models/connectx3/hca.h"

namespace rdmapmd::model::connectx3 {
namespace {

constexpr uint32_t kRoceGroup = 0, kEthernetGroup = 1;

bool is_group(const wire::Mac& mac) { return (mac[0] & 1) != 0; }

}  // namespace

bool Hca::step() {
  constexpr int kBatches = 8;
  for (const uint32_t number : std::exchange(due, {})) qp(number).work();
  for (auto& [at, frame] : std::exchange(looped_, {})) receive(at, std::move(frame));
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
  return active || !looped_.empty();
}

void Hca::send_batch() {
  for (const wire::Outgoing& packet : batch.packets()) {
    const auto& path = static_cast<const Path&>(*packet.route);
    send(path.port, port(path.port).frame_of(path, packet));
  }
  batch.clear();
  keys.settle();
}

void Hca::send(unsigned from, Bytes frame) {
  const Port& own = port(from);
  if (!own.running) return;
  if (!own.fits(frame)) throw Violation("a frame of {} bytes is past the port's MTU", frame.size());
  const wire::Mac to = view<wire::Ethernet>(frame.data()).destination;
  traffic_[2] += 1;
  traffic_[3] += frame.size();
  if (own.owns(to) || (is_group(to) && Arrival(frame).version != 0)) looped_.emplace_back(from, frame);
  if (frame.size() < wire::kMinFrameSize) frame.resize(wire::kMinFrameSize);
  if (!own.owns(to) && from == ports.size() && has_link) card.host.transmit(std::move(frame));
}

void Hca::receive(unsigned at, Bytes frame) {
  const Port& own = port(at);
  if (!own.running || !own.fits(frame)) return;
  const Arrival arrival(std::move(frame));
  const wire::Mac& to = arrival.ethernet().destination;
  if (is_group(to) ? own.filters_multicast && to != wire::kBroadcastMac : !own.owns(to)) return;
  traffic_[0] += 1;
  traffic_[1] += arrival.frame.size();
  if (own.takes(arrival.version) && (arrival.version == 1 || v2_port == wire::kRocePort))
    return receive_packet(at, arrival);
  const auto key =
      Block(16).set({5, 1}, at).set({7, 1}, is_group(to) ? 0 : 2).put(10, to).raw<wire::Address>(0);
  for (const uint32_t number : members_of(key, kEthernetGroup))
    if (qps.contains(number)) qp(number).on_frame(arrival);
}

void Hca::receive_packet(unsigned at, const Arrival& arrival) {
  const uint8_t* frame = arrival.frame.data();
  const auto& bth = view<wire::Bth>(frame + arrival.headers);
  const wire::OpcodeTraits traits = wire::traits_of(bth.opcode);
  const size_t start = arrival.headers + sizeof bth + traits.extension_size;
  const size_t end = arrival.end - wire::kIcrcSize;
  const uint32_t icrc = icrc_of(arrival);
  if (start + bth.padding() > end || end - start > kPage || std::memcmp(&icrc, frame + end, sizeof icrc) != 0)
    return;
  const wire::Packet packet{
      frame, nullptr, &bth, frame + start, static_cast<uint32_t>(end - start - bth.padding()), traits};

  std::vector<uint32_t> numbers{bth.destination_qp()};
  if (bth.destination_qp() == wire::kMulticastQp)
    numbers = members_of(packet.ip().destination(), kRoceGroup);
  else if (!port(at).owns(packet.ip().destination(), arrival.version))
    return;
  else if (bth.destination_qp() == wire::kManagementQp)
    numbers = {special_qps.value_or(0) + 1 + at};
  for (const uint32_t number : numbers)
    if (qps.contains(number) && qp(number).port() == at) qp(number).on_packet(arrival, packet);
}

// A poor hash, so that drivers have to chain.
uint32_t Hca::hash_of(const wire::Address& gid) const {
  return gid.bytes.back() % 4 % (1U << parameters[{0xd7, 1}]);
}

std::vector<uint32_t> Hca::members_of(const wire::Address& gid, uint32_t protocol) const {
  for (uint32_t index = hash_of(gid), steps = 0; groups.contains(index);) {
    const Block& group = groups.at(index);
    if (group.raw<wire::Address>(16) == gid && group[{4, 1, 6}] == protocol) {
      std::vector<uint32_t> members(group[{5, 3}]);
      for (size_t i = 0; i < members.size(); ++i) members[i] = group[{33 + 4 * i, 3}];
      return members;
    }
    if ((index = group[{0, 4, 6}]) == 0) break;
    if (++steps > groups.size()) throw Violation("the multicast table has a loop");
  }
  return {};
}

}  // namespace rdmapmd::model::connectx3
