// InfiniBand's transport headers.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>

#include "support/big_endian.h"
#include "wire/opcode.h"
#include "wire/psn.h"

namespace rdmapmd::wire {

inline constexpr uint32_t kQpNumberMask = 0xffffff;
inline constexpr uint32_t kGsiQp = 1;
inline constexpr uint32_t kMulticastQp = 0xffffff;
inline constexpr uint16_t kDefaultPkey = 0xffff;

// Payloads are padded to whole 32-bit words.
constexpr uint32_t padding_for(uint32_t payload_size) { return -payload_size & 3U; }

// The base transport header.
struct Bth {
  static constexpr uint8_t kSolicited = 0x80;
  static constexpr unsigned kPaddingShift = 4;
  static constexpr uint32_t kAckRequest = 1U << 31;
  static constexpr uint32_t kBackwardCongestion = 1U << 30;

  Opcode opcode;
  uint8_t flags;  // solicited, migration, padding (2 bits), version (4 bits)
  Be16 pkey;
  Be32 congestion_and_qp;
  Be32 ack_and_psn;

  [[nodiscard]] uint32_t padding() const { return (flags >> kPaddingShift) & 3U; }
  [[nodiscard]] bool solicited() const { return (flags & kSolicited) != 0; }
  [[nodiscard]] uint32_t version() const { return flags & 0xfU; }
  [[nodiscard]] uint32_t destination_qp() const { return congestion_and_qp & kQpNumberMask; }
  [[nodiscard]] Psn psn() const { return Psn(ack_and_psn); }
  [[nodiscard]] bool ack_requested() const { return (ack_and_psn & kAckRequest) != 0; }
};
static_assert(sizeof(Bth) == 12);

// Names the memory of a read or a write.
struct Reth {
  Be64 address;
  Be32 rkey;
  Be32 length;
};
static_assert(sizeof(Reth) == 16);

// Says who sent a datagram.
struct Deth {
  Be32 qkey;
  Be32 source_qp;
};

// Names the SRQ of an XRC request. Every packet of the request has it, before any other extension.
struct Xrceth {
  Be32 srq;  // the low 24 bits
};

struct AtomicEth {
  Be64 address;
  Be32 rkey;
  Be64 swap_or_add;
  Be64 compare;
};
static_assert(sizeof(AtomicEth) == 28);

enum class Nak : uint8_t { sequence, invalid_request, remote_access, remote_operation };

// What an acknowledgement says: three bits of kind and five of detail.
class Syndrome {
 public:
  enum class Kind : uint8_t { ack = 0, rnr = 1, nak = 3 };

  constexpr explicit Syndrome(uint8_t bits) : bits_(bits) {}
  // The detail says "no credit count": with an SRQ there is none to give.
  static constexpr Syndrome ack() { return Syndrome(0x1f); }
  static constexpr Syndrome rnr(uint8_t timer) { return Syndrome(0x20 | timer); }
  static constexpr Syndrome nak(Nak cause) { return Syndrome(0x60 | static_cast<uint8_t>(cause)); }

  [[nodiscard]] constexpr uint8_t bits() const { return bits_; }
  [[nodiscard]] constexpr Kind kind() const { return static_cast<Kind>(bits_ >> 5); }
  [[nodiscard]] constexpr Nak cause() const { return static_cast<Nak>(bits_ & 0x1f); }

  [[nodiscard]] constexpr std::chrono::microseconds rnr_delay() const {
    // In tens of microseconds the codes from 2 stand for 2, 3, 4, 6, 8, 12 and so on, and 0 follows 31.
    const int code = (bits_ & 0x1f) == 0 ? 32 : bits_ & 0x1f;
    const int tens = code == 1 ? 1 : (2 + code % 2) << (code / 2 - 1);
    return std::chrono::microseconds(10 * tens);
  }

  constexpr bool operator==(const Syndrome&) const = default;

 private:
  uint8_t bits_;
};

struct Aeth {
  Be32 syndrome_and_msn;

  static Aeth of(Syndrome syndrome, uint32_t msn) {
    return {uint32_t{syndrome.bits()} << 24 | (msn & 0xffffffU)};
  }
  [[nodiscard]] Syndrome syndrome() const { return Syndrome(static_cast<uint8_t>(syndrome_and_msn >> 24)); }
  [[nodiscard]] uint32_t msn() const { return syndrome_and_msn & 0xffffffU; }
};

struct AtomicAck {
  Aeth aeth;
  Be64 original;
};
static_assert(sizeof(AtomicAck) == 12);

// What follows the BTH of a congestion notification.
using Reserved16 = std::array<uint8_t, 16>;

inline constexpr size_t kMaxExtensionSize = sizeof(Xrceth) + sizeof(AtomicEth);

}  // namespace rdmapmd::wire
