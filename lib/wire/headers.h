// InfiniBand's transport headers: the BTH and the extended transport headers.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <cstring>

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

// The base transport header, with which every packet begins.
struct Bth {
  static constexpr uint8_t kSolicited = 0x80;
  // MigReq. A connected QP with no alternate path is in the state Migrated, and sets it (hfi1_make_ruc_bth).
  static constexpr uint8_t kMigrated = 0x40;
  static constexpr unsigned kPaddingShift = 4;
  // In shared memory, this header version (TVer) marks a packet whose payload is a transport::Reference to
  // the data. It never appears on a network.
  static constexpr uint8_t kByReference = 1;
  static constexpr uint32_t kAckRequest = 1U << 31;  // AckReq
  static constexpr uint32_t kBecn = 1U << 30;        // BECN, which a CNP sets

  Opcode opcode;
  uint8_t flags;  // solicited, migration, padding (2 bits), version (4 bits)
  Be16 pkey;
  Be32 congestion_and_qp;  // FECN, BECN, 6 reserved bits, and the destination QP
  Be32 ack_and_psn;        // AckReq, 7 reserved bits, and the PSN

  // Sets the first three fields with one store, so that store forwarding works when a link loads them as one
  // word.
  void set_first_word(Opcode own_opcode, uint32_t own_flags, uint16_t own_pkey) {
    const uint32_t word =
        static_cast<uint32_t>(own_opcode) | own_flags << 8 | uint32_t{__builtin_bswap16(own_pkey)} << 16;
    std::memcpy(static_cast<void*>(this), &word, sizeof word);
  }

  [[nodiscard]] uint32_t padding() const { return (flags >> kPaddingShift) & 3U; }
  [[nodiscard]] bool solicited() const { return (flags & kSolicited) != 0; }
  [[nodiscard]] uint32_t version() const { return flags & 0xfU; }
  [[nodiscard]] uint32_t destination_qp() const { return congestion_and_qp & kQpNumberMask; }
  [[nodiscard]] Psn psn() const { return Psn(ack_and_psn); }
  [[nodiscard]] bool ack_requested() const { return (ack_and_psn & kAckRequest) != 0; }

  // Between two of our adapters that retransmit selectively, a request has a span: the number of PSNs that it
  // covers, which for a read is the number of response packets that it asks for. The span is in the reserved
  // bits before the PSN. Some HCAs use those too, so kSpanMark in the reserved bits before the destination QP
  // says that they hold a span. The span of any other packet is 0.
  static constexpr uint32_t kMaxSpan = 64, kSpanMark = 0x2d;
  [[nodiscard]] uint32_t span() const {
    return (congestion_and_qp >> 24 & 0x3fU) == kSpanMark ? ack_and_psn >> 24 & 0x7fU : 0;
  }
  void set_span(uint32_t packets) {
    congestion_and_qp = congestion_and_qp | kSpanMark << 24;
    ack_and_psn = ack_and_psn | packets << 24;
  }
};
static_assert(sizeof(Bth) == 12);

// The RDMA extended transport header: the remote memory of an RDMA read or write.
struct Reth {
  Be64 address;
  Be32 rkey;
  Be32 length;
};
static_assert(sizeof(Reth) == 16);

// The FLUSH extended transport header. Linux has its layout in rxe_hdr.h.
struct Feth {
  static constexpr uint8_t kGlobal = 1, kPersistent = 2;  // the placement types, which can be combined
  static constexpr uint8_t kRange = 0, kRegion = 1;       // the selectivity levels

  Be32 bits;  // 26 reserved bits, the selectivity level (2 bits), and the placement types (4 bits)

  static Feth of(uint8_t types, uint8_t level) { return {uint32_t{level} << 4 | types}; }
  static bool is_valid(unsigned types, unsigned level) {
    return types != 0 && types <= (kGlobal | kPersistent) && level <= kRegion;
  }
  [[nodiscard]] uint8_t placement_types() const { return bits & 0xfU; }
  [[nodiscard]] uint8_t selectivity() const { return (bits >> 4) & 3U; }
};

// The headers of a FLUSH request.
struct FlushRequest {
  Feth feth;
  Reth reth;
};
static_assert(sizeof(FlushRequest) == 20);

// The datagram extended transport header of a UD packet.
struct Deth {
  Be32 qkey;
  Be32 source_qp;
};

// The XRC extended transport header: the target's SRQ. Every packet of an XRC request has it, before any
// other extension header.
struct Xrceth {
  Be32 srq;  // the low 24 bits
};

// The atomic extended transport header.
struct AtomicEth {
  Be64 address;
  Be32 rkey;
  Be64 swap_or_add;
  Be64 compare;
};
static_assert(sizeof(AtomicEth) == 28);

// The NAK codes: PSN sequence error, invalid request, remote access error and remote operational error.
enum class Nak : uint8_t { sequence, invalid_request, remote_access, remote_operation };

// The AETH's syndrome: three bits say ACK, RNR NAK or NAK, and five hold a credit count, an RNR timer code or
// a NAK code. Linux lists the values in rxe_hdr.h.
class Syndrome {
 public:
  enum class Kind : uint8_t { ack = 0, rnr = 1, nak = 3 };

  constexpr explicit Syndrome(uint8_t bits) : bits_(bits) {}
  // An ACK never advertises end-to-end credits, since a QP on an SRQ has none to give. Linux calls this value
  // AETH_ACK_UNLIMITED.
  static constexpr Syndrome ack() { return Syndrome(0x1f); }
  static constexpr Syndrome rnr(uint8_t timer) { return Syndrome(0x20 | timer); }
  static constexpr Syndrome nak(Nak cause) { return Syndrome(0x60 | static_cast<uint8_t>(cause)); }

  [[nodiscard]] constexpr uint8_t bits() const { return bits_; }
  [[nodiscard]] constexpr Kind kind() const { return static_cast<Kind>(bits_ >> 5); }
  [[nodiscard]] constexpr Nak cause() const { return static_cast<Nak>(bits_ & 0x1f); }

  [[nodiscard]] constexpr std::chrono::microseconds rnr_delay() const {
    // In tens of microseconds the codes from 2 stand for 2, 3, 4, 6, 8, 12 and so on, and code 0 follows
    // code 31. Linux has the table as rnrnak_usec in rxe_comp.c.
    const int code = (bits_ & 0x1f) == 0 ? 32 : bits_ & 0x1f;
    const int tens = code == 1 ? 1 : (2 + code % 2) << (code / 2 - 1);
    return std::chrono::microseconds(10 * tens);
  }

  constexpr bool operator==(const Syndrome&) const = default;

 private:
  uint8_t bits_;
};

// The RNR retry count that means no limit, in a CM message and in a QP's attributes.
inline constexpr uint8_t kInfiniteRnrRetry = 7;

// The ACK extended transport header: a syndrome and the responder's MSN (message sequence number).
struct Aeth {
  Be32 syndrome_and_msn;

  static Aeth of(Syndrome syndrome, uint32_t msn) {
    return {uint32_t{syndrome.bits()} << 24 | (msn & 0xffffffU)};
  }
  [[nodiscard]] Syndrome syndrome() const { return Syndrome(static_cast<uint8_t>(syndrome_and_msn >> 24)); }
  [[nodiscard]] uint32_t msn() const { return syndrome_and_msn & 0xffffffU; }
};

// The headers of an ATOMIC Acknowledge: the AETH and the AtomicAckETH.
struct AtomicAck {
  Aeth aeth;
  Be64 original;
};
static_assert(sizeof(AtomicAck) == 12);

// The headers of a SACK (selective acknowledgement), which is our own. Its PSN is that of an ACK. Its payload
// has a bit for each later PSN, lowest first, which is set if the responder holds that request.
struct Sack {
  using Bitmap = std::array<uint8_t, 32>;
  // An ACK probe with this rkey asks for a SACK. The address in its RETH is the value to return in `echo`.
  static constexpr uint32_t kProbeKey = 0x5341434b;

  Aeth aeth;
  Be32 duplicates;  // counts the packets that arrived twice, except replayed reads and atomics
  Be64 echo;
};
static_assert(sizeof(Sack) == 16);

// The reserved bytes that follow the BTH of a CNP (congestion notification packet).
using CnpReserved = std::array<uint8_t, 16>;

inline constexpr size_t kMaxExtensionSize = sizeof(Xrceth) + sizeof(AtomicEth);

}  // namespace rdmapmd::wire
