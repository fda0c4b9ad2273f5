#include "models/mellanox/infiniband_port.h"

#include <isa-l/crc.h>

namespace rdmapmd::model::mellanox {
namespace {

constexpr size_t kLrhAt = sizeof(wire::Ethernet), kLrhSize = 8;
constexpr Field kLane{0, 1, 4}, kLevel{1, 1, 4}, kNext{1, 1, 0, 2}, kTo{2, 2}, kWords{4, 2, 0, 11},
    kFrom{6, 2};
constexpr uint32_t kManagementLane = 15, kLocal = 2, kGlobal = 3, kFirstMulticastLid = 0xc000,
                   kPermissive = 0xffff;
constexpr uint16_t kFullMember = 0x8000;

Block lrh_of(const Bytes& frame) {
  return Block(kLrhSize).put(0, view<std::array<uint8_t, kLrhSize>>(&frame[kLrhAt]));
}

// What switches and routers may change counts as ones.
uint32_t icrc_in(const Bytes& frame) {
  Bytes masked(&frame[kLrhAt], &frame[frame.size() - wire::kIcrcSize]);
  const bool global = lrh_of(frame)[kNext] == kGlobal;
  masked[0] |= 0xf0;
  if (global) {
    masked[kLrhSize] |= 0xf;
    for (const size_t at : Bytes{0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 15}) masked[at] = 0xff;
  }
  masked[kLrhSize + (global ? sizeof(wire::Grh) : 0) + 4] = 0xff;
  return crc32_gzip_refl(0, masked.data(), masked.size());
}

bool match(uint16_t own, uint16_t other) {
  return (own & ~kFullMember) != 0 && ((own ^ other) & ~kFullMember) == 0 &&
         ((own | other) & kFullMember) != 0;
}

uint16_t pkey_in(const Arrival& arrival) { return view<wire::Bth>(&arrival.frame[arrival.headers]).pkey; }

}  // namespace

Bytes seal_infiniband(const Bytes& packet) {
  Bytes frame = Block(kLrhAt + packet.size()).set({12, 2}, InfinibandPort::kFrameType).bytes;
  std::ranges::copy(packet, &frame[kLrhAt]);
  const uint32_t icrc = icrc_in(frame);
  std::memcpy(&frame[frame.size() - sizeof icrc], &icrc, sizeof icrc);
  return frame;
}

void InfinibandPort::configure(Command& command) {
  require(command.variant == 0 && command.modifier == wiring.number, "the port is an InfiniBand one");
  agent.set_capabilities(command.read(64)[{4, 4}]);
  command.subject = "infiniband";
}

void InfinibandPort::start() {
  running = true;
  agent.set_link(wiring.has_link);
}

void InfinibandPort::stop() {
  running = false;
  agent.set_link(false);
}

void InfinibandPort::set_link(bool up) {
  wiring.has_link = up;
  agent.set_link(up && running);
  if (!up) wiring.tell(false);
}

Bytes InfinibandPort::frame_of(const Path& path, const wire::TxPacket& packet) const {
  constexpr uint8_t kNextIsBth = 0x1b;
  if (packet.size > agent.mtu()) throw Violation("a payload of {} bytes is past the port's MTU", packet.size);
  const size_t headers = kLrhSize + (path.global ? sizeof(wire::Grh) : 0);
  Block whole(headers + size_of(packet));
  whole.set(kLevel, path.level)
      .set(kNext, path.global ? kGlobal : kLocal)
      .set(kTo, path.lid)
      .set(kWords, whole.bytes.size() / 4);
  whole.set(kFrom, agent.lid() | (path.source & agent.path_mask()));
  if (path.global) {
    require(path.gid_index == 0, "GID {} is not set", path.gid_index);
    const auto& [unused, traffic_class, hops, flow] = path.options;
    whole.put(kLrhSize, wire::Ipv6{wire::Ipv6::kVersion6 | uint32_t{traffic_class} << 20 | flow,
                                   static_cast<uint16_t>(size_of(packet)), kNextIsBth, hops, agent.gid(),
                                   path.destination});
  }
  write_packet(&whole.bytes[headers], packet);
  view<wire::Bth>(&whole.bytes[headers]).pkey = agent.pkey(path.pkey_index);
  return seal_infiniband(whole.bytes);
}

Bytes InfinibandPort::frame_of_raw(const Bytes& packet, const Block& request, bool of_qp0) const {
  Block whole;
  whole.bytes = packet;
  if (size_t{4} * whole[kWords] != packet.size())
    throw Violation("the LRH is not that of a packet of {} bytes", packet.size());
  if (request[{12, 2}] != whole[kTo] || request[{8, 4, 8, 4}] != whole[kLevel])
    throw Violation("the request lacks the packet's LID or level");
  if (request.has({8, 4, 17, 1}) != of_qp0 || (whole[kLane] == kManagementLane) != of_qp0)
    throw Violation("just QP 0 sends on lane 15");
  if (!request.has({8, 4, 16, 1})) whole.set(kFrom, agent.lid() | (whole[kFrom] & agent.path_mask()));
  return seal_infiniband(whole.bytes);
}

bool InfinibandPort::route(Bytes& frame) {
  const Block lrh = lrh_of(frame);
  if (lrh[kLane] != kManagementLane && agent.state() != IBV_PORT_ACTIVE) return false;
  if (owns(lrh[kTo]) || (lrh[kTo] >= kFirstMulticastLid && lrh[kTo] != kPermissive)) looped.push_back(frame);
  return !owns(lrh[kTo]);
}

std::optional<Arrival> InfinibandPort::admit(Bytes frame) {
  constexpr size_t kShortest = kLrhAt + kLrhSize + sizeof(wire::Bth) + wire::kIcrcSize;
  if (frame.size() < kShortest || view<wire::Ethernet>(frame.data()).type != kFrameType) return std::nullopt;
  const Block lrh = lrh_of(frame);
  const bool global = lrh[kNext] == kGlobal, manages = lrh[kLane] == kManagementLane;
  if (kLrhAt + size_t{4} * lrh[kWords] != frame.size() ||
      (global && frame.size() < kShortest + sizeof(wire::Grh)))
    return std::nullopt;
  if (const uint32_t icrc = icrc_in(frame);
      std::memcmp(&icrc, &frame[frame.size() - sizeof icrc], sizeof icrc) != 0)
    return std::nullopt;
  if (agent.state() < (manages ? IBV_PORT_INIT : IBV_PORT_ARMED)) return std::nullopt;
  if (!owns(lrh[kTo]) && (manages ? lrh[kTo] != kPermissive : lrh[kTo] < kFirstMulticastLid || !global))
    return std::nullopt;

  Arrival arrival{.headers = kLrhAt + kLrhSize + (global ? sizeof(wire::Grh) : 0),
                  .end = frame.size(),
                  .source_lid = lrh[kFrom],
                  .path_bits = lrh[kTo] & agent.path_mask(),
                  .level = lrh[kLevel]};
  arrival.frame = std::move(frame);
  if (global) {
    const auto& grh = view<wire::Ipv6>(&arrival.frame[kLrhAt + kLrhSize]);
    arrival.grh = std::bit_cast<wire::Grh>(grh);
    arrival.source = grh.source;
    arrival.destination = grh.destination;
    if (owns(lrh[kTo]) && arrival.destination != agent.gid()) return std::nullopt;
  }
  if (manages != (view<wire::Bth>(&arrival.frame[arrival.headers]).destination_qp() == 0))
    return std::nullopt;
  if (manages) return arrival;
  for (; arrival.pkey_index < 1U << kLogPkeys; ++arrival.pkey_index)
    if (is_in_partition(arrival, arrival.pkey_index)) return arrival;
  raise_trap(arrival);
  return std::nullopt;
}

// It reaches QP 0 from LID 0, for the driver to send on.
void InfinibandPort::raise_trap(const Arrival& arrival) {
  const auto trap = agent.note_bad_pkey(arrival.source_lid, pkey_in(arrival));
  if (!trap) return;
  constexpr size_t kMadAt = kLrhSize + sizeof(wire::Bth) + sizeof(wire::Deth);
  Block packet(kMadAt + trap->bytes.size() + wire::kIcrcSize);
  packet.set(kLane, kManagementLane)
      .set(kNext, kLocal)
      .set(kTo, kPermissive)
      .set(kWords, packet.bytes.size() / 4);
  packet.put(kLrhSize, wire::Bth{wire::Opcode::datagram, 0, wire::kDefaultPkey});
  std::ranges::copy(trap->bytes, &packet.bytes[kMadAt]);
  looped.push_back(seal_infiniband(packet.bytes));
}

bool InfinibandPort::came_by(const Arrival& arrival, const Path& path) const {
  return arrival.source_lid == path.lid && (!path.global || arrival.source == path.destination);
}

bool InfinibandPort::is_in_partition(const Arrival& arrival, uint32_t pkey_index) const {
  return match(agent.pkey(pkey_index), pkey_in(arrival));
}

}  // namespace rdmapmd::model::mellanox
