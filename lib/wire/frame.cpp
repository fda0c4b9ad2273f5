#include "wire/frame.h"

namespace rdmapmd::wire {
namespace {

bool fuses(const Outgoing& packet) { return packet.piece_count == 0 && IcrcKernel::can_copy(packet.size); }

void write_headers(const Outgoing& packet, uint8_t* frame) {
  packet.route->write(frame, frame_size(packet));
  view<Bth>(frame + sizeof(Envelope)) = packet.bth;
  if (packet.extension_size != 0)
    std::memcpy(frame + sizeof(Envelope) + sizeof(Bth), packet.extension.data(), packet.extension_size);
}

void gather_payload(const Outgoing& packet, uint8_t* to) {
  packet.copy_payload(to);
  std::memset(to + packet.size, 0, kIcrcSize);  // the padding; what is too much lies where the ICRC goes
}

void seal(const Outgoing& packet, uint8_t* frame, const IcrcKernel& icrc) {
  const size_t headers = headers_size(packet);
  const size_t end = frame_size(packet) - kIcrcSize;
  const uint32_t crc = fuses(packet) ? icrc.copy(frame, headers, frame + headers, packet.payload, packet.size)
                                     : icrc.compute(frame, end);
  std::memcpy(frame + end, &crc, sizeof crc);
}

}  // namespace

// Two passes, because a vector load of bytes that were just stored in smaller pieces stalls.
[[gnu::flatten]] void write_frames(std::span<const Outgoing> packets, uint8_t* const* frames,
                                   const IcrcKernel& icrc) {
  for (size_t i = 0; i < packets.size(); ++i) {
    write_headers(packets[i], frames[i]);
    if (!fuses(packets[i])) gather_payload(packets[i], frames[i] + headers_size(packets[i]));
  }
  for (size_t i = 0; i < packets.size(); ++i) seal(packets[i], frames[i], icrc);
}

}  // namespace rdmapmd::wire
