#pragma once

#include "wire/packet.h"

namespace rdmapmd::wire {

// Received packets that are each a whole send or RDMA write, and whose ICRCs have been checked. They are like
// `first` in all but the destination QP, the PSN, AckReq, the extension headers and the payload's bytes.
struct Run {
  static bool may_start_with(const Packet& packet) {
    const OpcodeTraits traits = packet.traits;
    return traits.first && traits.last && !traits.invalidate && packet.size != 0 && !packet.ecn_marked &&
           (traits.operation == Operation::send ||
            (traits.operation == Operation::write && !traits.immediate));
  }

  // The packet whose BTH is at `header`, which is in `headers`.
  [[nodiscard]] Packet packet_at(const Bth* const* header) const {
    const ptrdiff_t distance =
        reinterpret_cast<const uint8_t*>(*header) - reinterpret_cast<const uint8_t*>(first.header);
    return {first.ip_header != nullptr ? first.ip_header + distance : nullptr,
            nullptr,
            *header,
            first.payload + distance,
            first.size,
            first.traits,
            false,
            first.buffer != nullptr ? first.buffer + (header - headers.data()) : nullptr};
  }
  [[nodiscard]] const Bth* const* end() const { return headers.data() + headers.size(); }

  // The first packet's bytes may be freed once it is handed to another poll group. If `first.buffer` is set,
  // it points into an array that has the buffers of the other packets next.
  const Packet& first;
  std::span<const Bth* const> headers;
};

}  // namespace rdmapmd::wire
