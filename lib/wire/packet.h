// Packets as the transport takes and gives them, apart from the frames that carry them.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "support/memory_fault.h"
#include "wire/headers.h"
#include "wire/icrc.h"
#include "wire/network.h"

namespace rdmapmd::wire {

// A packet that has arrived, and whose lengths agree. Its ICRC is not checked yet, so that the transport
// can check it while it copies the payload.
struct Packet {
  const uint8_t* ip_header;  // in shared memory only a datagram has one
  const IcrcKernel* icrc;    // null on a link that cannot damage a packet
  const Bth* header;         // its extension follows it
  const uint8_t* payload;
  uint32_t size;  // of the payload, without padding
  OpcodeTraits traits;
  bool ecn_marked = false;  // by a congested switch
  void** buffer = nullptr;  // the link's handle for the frame, where a receive may give its own in exchange

  [[nodiscard]] const IpHeader& ip() const { return view<IpHeader>(ip_header); }
  [[nodiscard]] const Bth& bth() const { return *header; }

  [[nodiscard]] const uint8_t* extensions() const { return reinterpret_cast<const uint8_t*>(header + 1); }
  [[nodiscard]] uint32_t srq() const { return view<Xrceth>(extensions()).srq & kQpNumberMask; }

  template <class Header>
  [[nodiscard]] const Header& extension() const {
    return view<Header>(extensions() + (traits.has_xrceth ? sizeof(Xrceth) : 0));
  }

  // The immediate data or the key to invalidate. In network order, as verbs has the first.
  [[nodiscard]] uint32_t last_word() const {
    return word_at(extensions() + traits.extension_size - sizeof(uint32_t));
  }

  [[nodiscard]] bool icrc_ok() const {
    const uint8_t* end = payload + size + padding_for(size);
    return icrc == nullptr || icrc->compute(ip_header, static_cast<size_t>(end - ip_header)) == word_at(end);
  }

  [[nodiscard]] bool can_check_while_copying() const { return IcrcKernel::can_copy(size) && icrc != nullptr; }
  // `to` is written whatever the answer. Throws MemoryFault.
  [[nodiscard]] bool copy_and_check_icrc(uint8_t* to) const {
    return icrc->copy(ip_header, static_cast<size_t>(payload - ip_header), to, payload, size) ==
           word_at(payload + size);
  }

 private:
  static uint32_t word_at(const uint8_t* bytes) {
    uint32_t word = 0;
    std::memcpy(&word, bytes, sizeof word);
    return word;
  }
};

using Segment = std::span<const uint8_t>;

class Route;

// A packet to be sent. Its payload is still in the application's memory.
struct TxPacket {
  const Route* route;
  Bth bth;
  std::array<uint8_t, kMaxExtensionSize> extension;
  uint8_t extension_size;
  uint8_t segment_count : 7;  // 0 for the usual payload, which is in one place
  bool retransmitted : 1;     // a request's data that was sent before
  uint16_t size;              // of the payload
  union {
    const uint8_t* payload;
    const Segment* segments;
  };

  // Throws MemoryFault.
  void copy_payload(uint8_t* to) const {
    if (segment_count == 0 && size != 0) [[likely]] {
      fallible_copy(to, payload, size);
      return;
    }
    for (const Segment& piece : std::span(segments, segment_count))
      fallible_copy(std::exchange(to, to + piece.size()), piece.data(), piece.size());
  }

  template <class Header>
  void append(const Header& header) {
    std::memcpy(extension.data() + extension_size, &header, sizeof header);
    extension_size = static_cast<uint8_t>(extension_size + sizeof header);
  }
};
static_assert(sizeof(TxPacket) == 64);

}  // namespace rdmapmd::wire
