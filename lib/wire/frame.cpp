#include "wire/frame.h"

#include "support/prefetch.h"

namespace rdmapmd::wire {
namespace {

constexpr size_t kIpAt = sizeof(Ethernet);

// Whether the payload is copied in the same pass that computes the ICRC.
bool copies_with_icrc(const TxPacket& packet) {
  return packet.segment_count == 0 && IcrcKernel::can_copy(packet.size);
}

void write_headers(const TxPacket& packet, uint8_t* frame, const uint16_t* ip_id = nullptr) {
  packet.route->write(frame, frame_size(packet));
  if (ip_id != nullptr && *ip_id != 0) view<Ipv4UdpHeaders>(frame).ip.id = *ip_id;
  uint8_t* bth = frame + packet.route->size();
  view<Bth>(bth) = packet.bth;
  // Most extension headers are one word, which is copied without a call to memcpy().
  if (packet.extension_size == sizeof(uint32_t)) {
    std::memcpy(bth + sizeof(Bth), packet.extension.data(), sizeof(uint32_t));
  } else if (packet.extension_size != 0) {
    std::memcpy(bth + sizeof(Bth), packet.extension.data(), packet.extension_size);
    if (packet.bth.opcode == Opcode::congestion_notification) [[unlikely]]
      packet.route->write_cnp_class(frame);
  }
}

void gather_payload(const TxPacket& packet, uint8_t* to) {
  packet.copy_payload(to);
  // Zero the padding. Any excess falls where the ICRC is written later.
  std::memset(to + packet.size, 0, kIcrcSize);
}

// Also copies the payload, if gather_payload() has not.
void write_icrc(const TxPacket& packet, uint8_t* frame, const IcrcKernel& icrc, NextPayload next) {
  const size_t headers = headers_size(packet);
  const size_t end = frame_size(packet) - kIcrcSize;
  const uint32_t crc = copies_with_icrc(packet) ? icrc.copy(frame + kIpAt, headers - kIpAt, frame + headers,
                                                            packet.payload, packet.size, next)
                                                : icrc.compute(frame + kIpAt, end - kIpAt);
  std::memcpy(frame + end, &crc, sizeof crc);
}

// For a packet whose payload was unmapped while it was copied. The wrong ICRC makes the receiver drop it.
[[gnu::noinline]] void write_with_bad_icrc(const TxPacket& packet, uint8_t* frame, const IcrcKernel& icrc) {
  const size_t end = frame_size(packet) - kIcrcSize;
  write_headers(packet, frame);
  std::fill(frame + headers_size(packet), frame + end, 0);
  const uint32_t crc = ~icrc.compute(frame + kIpAt, end - kIpAt);
  std::memcpy(frame + end, &crc, sizeof crc);
}

void prefetch_ahead(uint8_t* const* frame, uint8_t* const* end) {
  if (end - frame <= ptrdiff_t{kPrefetchFrames}) return;
  prefetch_for_writing(frame[kPrefetchFrames]);
  prefetch_for_writing(frame[kPrefetchFrames] + kCacheLine);
}

bool is_short(const TxPacket& packet) {
  return packet.size - 1U < IcrcKernel::kMinCopy - 1 && packet.segment_count == 0 && !packet.route->is_v6() &&
         (packet.extension_size <= sizeof(uint32_t) || packet.extension_size == sizeof(Reth));
}

// The fast path, for short and contiguous payloads over IPv4. It writes the leading packets that have the
// size of the first, and returns how many. Like write_other_frames(), it takes two passes.
size_t write_short_frames(std::span<const TxPacket> packets, uint8_t* const* frames, const IcrcKernel& icrc) {
  constexpr size_t kExtensionsAt = sizeof(Ipv4UdpHeaders) + sizeof(Bth);
  const TxPacket& first = packets.front();
  const size_t payload_at = kExtensionsAt + first.extension_size, end = frame_size(first) - kIcrcSize;
  uint8_t* const* next = frames;
  for (const TxPacket& packet : packets) {
    if (packet.size != first.size || packet.extension_size != first.extension_size ||
        packet.segment_count != 0 || packet.route->is_v6())
      break;
    prefetch_ahead(next, frames + packets.size());
    uint8_t* frame = *next++;
    packet.route->write_v4(frame, end + kIcrcSize);
    view<Bth>(frame + sizeof(Ipv4UdpHeaders)) = packet.bth;
    if (packet.extension_size == sizeof(Reth))
      std::memcpy(frame + kExtensionsAt, packet.extension.data(), sizeof(Reth));
    else if (packet.extension_size != 0)
      std::memcpy(frame + kExtensionsAt, packet.extension.data(), sizeof(uint32_t));
    std::memset(frame + end - sizeof(uint32_t), 0, sizeof(uint32_t));  // for the padding
    fallible_copy(frame + payload_at, packet.payload, packet.size);
  }
  const auto count = static_cast<size_t>(next - frames);
  if (count == 1) {
    const uint32_t crc = icrc.compute(*frames + kIpAt, end - kIpAt);
    std::memcpy(*frames + end, &crc, sizeof crc);
  } else {
    icrc.append_all(frames, count, end - kIpAt);
  }
  return count;
}

// This takes two passes, because a vector load of bytes that were just stored in smaller pieces stalls.
void write_other_frames(std::span<const TxPacket> packets, uint8_t* const* frames, const uint16_t* ip_ids,
                        const IcrcKernel& icrc) {
  for (size_t i = 0; i < packets.size(); ++i) {
    prefetch_ahead(frames + i, frames + packets.size());
    write_headers(packets[i], frames[i], ip_ids != nullptr ? &ip_ids[i] : nullptr);
    if (!copies_with_icrc(packets[i])) gather_payload(packets[i], frames[i] + headers_size(packets[i]));
  }
  for (size_t i = 0; i < packets.size(); ++i) {
    const size_t next = i + 1 < packets.size() && copies_with_icrc(packets[i + 1]) ? i + 1 : i;
    write_icrc(packets[i], frames[i], icrc, {packets[next].payload, frames[next] + 2 * kCacheLine});
  }
}

void write_whole_frames(std::span<const TxPacket> packets, uint8_t* const* frames, const uint16_t* ip_ids,
                        const IcrcKernel& icrc) {
  const size_t shorts = ip_ids == nullptr && !packets.empty() && is_short(packets.front())
                            ? write_short_frames(packets, frames, icrc)
                            : 0;
  write_other_frames(packets.subspan(shorts), frames + shorts, ip_ids, icrc);
}

// After a memory fault in a burst, finds the packets that caused it.
[[gnu::noinline]] void write_one_by_one(std::span<const TxPacket> packets, uint8_t* const* frames,
                                        const uint16_t* ip_ids, const IcrcKernel& icrc) {
  for (size_t i = 0; i < packets.size(); ++i)
    if (!without_fault([&] {
          write_whole_frames(packets.subspan(i, 1), &frames[i], ip_ids != nullptr ? &ip_ids[i] : nullptr,
                             icrc);
        }))
      write_with_bad_icrc(packets[i], frames[i], icrc);
}

}  // namespace

[[gnu::flatten]] void write_frames(std::span<const TxPacket> packets, uint8_t* const* frames,
                                   const IcrcKernel& icrc) {
  if (!without_fault([&] { write_whole_frames(packets, frames, nullptr, icrc); }))
    write_one_by_one(packets, frames, nullptr, icrc);
}

[[gnu::flatten]] void write_frames(std::span<const TxPacket> packets, uint8_t* const* frames,
                                   const uint16_t* ip_ids, const IcrcKernel& icrc) {
  if (!without_fault([&] { write_whole_frames(packets, frames, ip_ids, icrc); }))
    write_one_by_one(packets, frames, ip_ids, icrc);
}

uint32_t write_headers_with_icrc(const TxPacket& packet, uint8_t* headers, const IcrcKernel& icrc,
                                 const uint8_t* next_payload) {
  write_headers(packet, headers);
  return icrc.compute_split(headers + kIpAt, headers_size(packet) - kIpAt, packet.payload, packet.size,
                            next_payload);
}

FrameKind parse_other_frame(std::span<const uint8_t> frame, const LocalAddresses& self,
                            const IcrcKernel& icrc, Packet& packet) {
  using enum FrameKind;
  if (frame.size() < sizeof(Ipv4UdpHeaders)) return malformed;
  const auto& ethernet = view<Ethernet>(frame.data());
  if (ethernet.type == Ethernet::kArp) return discovery;
  const bool v6 = ethernet.type == Ethernet::kIpv6;
  if (v6) {
    if (frame.size() < sizeof(Ipv6UdpHeaders)) return malformed;
    const auto& [unused, ip, udp] = view<Ipv6UdpHeaders>(frame.data());
    const size_t size = sizeof(Ethernet) + sizeof(Ipv6) + ip.payload_length;
    if (ip.version_class_and_flow >> 28 != 6 || size > frame.size() || ip.source.is_ipv4() ||
        ip.destination.is_ipv4())
      return malformed;
    if (ip.next_header == Ipv6::kIcmp) return discovery;
    if (ip.next_header != Ipv4::kUdp || udp.destination_port != kRocePort) return other_protocol;
    frame = frame.first(size);
  } else if (ethernet.type != Ethernet::kIpv4) {
    return other_protocol;
  }

  const Address to = view<IpHeader>(reinterpret_cast<const uint8_t*>(&ethernet + 1)).destination();
  const bool is_multicast = to.is_multicast();
  if (!is_multicast && (to != self.ip6 || ethernet.destination != self.mac)) return misaddressed;
  const FrameKind kind = parse_ip_packet(frame.subspan(sizeof(Ethernet)),
                                         (v6 ? sizeof(Ipv6) : sizeof(Ipv4)) + sizeof(Udp), icrc, packet);
  return kind == roce && is_multicast ? multicast : kind;
}

}  // namespace rdmapmd::wire
