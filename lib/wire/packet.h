// Packets as the transport receives and sends them, independent of the frames that carry them.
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

// A received packet whose lengths have been checked. Its ICRC has not, so that the transport can check that
// while it copies the payload.
struct Packet {
  const uint8_t* ip_header;  // on a shared-memory link only a UD packet has one
  const IcrcKernel* icrc;    // null if the ICRC is already checked, or the link cannot corrupt a packet
  const Bth* header;         // the extension headers follow it
  const uint8_t* payload;
  uint32_t size;  // of the payload, without padding
  OpcodeTraits traits;
  bool ecn_marked = false;  // a switch has set ECN's Congestion Experienced
  void** buffer = nullptr;  // the link's buffer (an mbuf), which a zero-copy receive may swap
  // The ICRC of a packet whose headers, payload and ICRC lie apart. IcrcKernel::can_copy() accepts its size.
  const uint8_t* separate_icrc = nullptr;
  const uint8_t* next_payload = nullptr;  // the next packet's payload, for prefetching, or null

  [[nodiscard]] const IpHeader& ip() const { return view<IpHeader>(ip_header); }
  [[nodiscard]] const Bth& bth() const { return *header; }

  [[nodiscard]] const uint8_t* extensions() const { return reinterpret_cast<const uint8_t*>(header + 1); }
  [[nodiscard]] uint32_t srq() const { return view<Xrceth>(extensions()).srq & kQpNumberMask; }

  template <class Header>
  [[nodiscard]] const Header& extension() const {
    return view<Header>(extensions() + (traits.has_xrceth ? sizeof(Xrceth) : 0));
  }

  // The ImmDt or the IETH. It is in network byte order, as verbs keeps immediate data.
  [[nodiscard]] uint32_t imm_or_rkey() const {
    return word_at(extensions() + traits.extension_size - sizeof(uint32_t));
  }

  // True for an RC packet that is neither the first nor the last of its message, has no ECN mark, and can be
  // checked while it is copied.
  [[nodiscard]] bool is_plain_middle() const {
    return !traits.first && !traits.last && traits.service == Service::rc && !ecn_marked &&
           can_check_while_copying();
  }

  // The size of the IP packet without its ICRC.
  [[nodiscard]] size_t size_before_icrc() const {
    return static_cast<size_t>(payload + size + padding_for(size) - ip_header);
  }
  [[nodiscard]] bool icrc_ok() const {
    if (can_check_while_copying())
      return icrc->compute_split(ip_header, headers_size(), payload, size, to_prefetch()) == unpadded_icrc();
    return icrc == nullptr ||
           icrc->compute(ip_header, size_before_icrc()) == word_at(ip_header + size_before_icrc());
  }

  [[nodiscard]] bool can_check_while_copying() const { return IcrcKernel::can_copy(size) && icrc != nullptr; }
  // Writes `to` even if the ICRC is wrong. Throws MemoryFault.
  [[nodiscard]] bool copy_and_check_icrc(uint8_t* to) const {
    const NextPayload next{to_prefetch(), traits.last ? to : to + size};
    return icrc->copy(ip_header, headers_size(), to, payload, size, next) == unpadded_icrc();
  }
  // The same, but a memory fault gives false too.
  [[nodiscard]] bool try_copy_intact(uint8_t* to) const {
    bool intact = false;
    return without_fault([&] { intact = copy_and_check_icrc(to); }) && intact;
  }

 private:
  [[nodiscard]] const uint8_t* to_prefetch() const {
    return next_payload != nullptr ? next_payload : payload;
  }
  // The ICRC that came with a payload that has no padding.
  [[nodiscard]] uint32_t unpadded_icrc() const {
    return word_at(separate_icrc != nullptr ? separate_icrc : payload + size);
  }
  [[nodiscard]] size_t headers_size() const {
    return static_cast<size_t>(extensions() + traits.extension_size - ip_header);
  }
  static uint32_t word_at(const uint8_t* bytes) {
    uint32_t word = 0;
    std::memcpy(&word, bytes, sizeof word);
    return word;
  }
};

// One contiguous piece of a payload.
using Segment = std::span<const uint8_t>;

class Route;

// A packet to transmit. Its payload is still in the application's memory.
struct TxPacket {
  const Route* route;
  Bth bth;
  std::array<uint8_t, kMaxExtensionSize> extension;
  uint8_t extension_size;
  uint8_t segment_count : 7;  // 0 for the usual, contiguous payload
  bool retransmitted : 1;     // a send or write packet that was sent before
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
    for (const Segment& segment : std::span(segments, segment_count))
      fallible_copy(std::exchange(to, to + segment.size()), segment.data(), segment.size());
  }

  // Adds an extension header.
  template <class Header>
  void append(const Header& header) {
    std::memcpy(extension.data() + extension_size, &header, sizeof header);
    extension_size = static_cast<uint8_t>(extension_size + sizeof header);
  }
};
static_assert(sizeof(TxPacket) == 64);

}  // namespace rdmapmd::wire
