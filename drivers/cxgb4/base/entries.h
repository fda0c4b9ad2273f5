// What a QP's queues and a CQ hold.
#pragma once

#include <infiniband/verbs.h>

#include "support/big_endian.h"

namespace rdmapmd::cxgb4 {

inline constexpr uint32_t kMostParts = 4;

// RDMAP's opcodes, and two that are only the card's.
enum class Operation : uint8_t {
  write,
  read,
  read_response,
  send,
  send_invalidate,
  send_solicited,
  send_solicited_invalidate,
  terminate,
  immediate,
  invalidate = 0xb,
};

enum class Status : uint8_t {
  success,
  key,
  domain,
  other_qp,
  right,
  wrap,
  bound,
  shared_key,
  key_with_window,
  crc = 0x10,
  too_long = 0x12,
  no_receive,
  sequence = 0x18,
  receive_table = 0x1e,
};

struct WorkHead {
  static constexpr uint8_t kWrite = 0x14, kSend = 0x15, kRead = 0x16, kReceive = 0x17, kInvalidate = 0x1a;
  static constexpr uint8_t kSignaled = 0x01, kSolicited = 0x04, kAfterReads = 0x08, kAfterAll = 0x10,
                           kWithImmediate = 0x40;

  uint8_t kind, flags;
  Be16 index;  // comes back in the completion
  Be32 sixteenths;
};

struct Part {
  Be32 key, length;
  Be64 address;
};

// Says what follows: parts, or the data itself.
struct DataHead {
  static constexpr uint32_t kInline = 0x81U << 24, kParts = 0x83U << 24;

  Be32 kind_and_parts, inline_length;
};

// A send or a write.
struct Transfer {
  WorkHead head;
  Be32 operation_or_immediate, key_to_invalidate, length, remote_key;
  Be64 remote_address;
  DataHead data;
};

struct ReadRequest {
  WorkHead head;
  Be64 unused;
  Be32 local_key;
  Be64 local_address;
  Be32 length, remote_key;
  Be64 remote_address;
  Be32 more_unused;
};
static_assert(sizeof(ReadRequest) == 48);

// The keys of the read by which an initiator shows that it is ready, and of any other that is empty.
inline constexpr uint32_t kReadinessKey = 1, kEmptyReadKey = 2;

inline size_t write_parts(uint8_t* place, const ibv_sge* parts, int count) {
  view<DataHead>(place) = {DataHead::kParts | static_cast<uint32_t>(count), 0};
  for (int i = 0; i < count; ++i)
    view<Part>(place + sizeof(DataHead) + static_cast<size_t>(i) * sizeof(Part)) = {
        parts[i].lkey, parts[i].length, parts[i].addr};
  return sizeof(DataHead) + static_cast<size_t>(count) * sizeof(Part);
}

inline size_t write_receive(uint8_t* place, const ibv_recv_wr& wr) {
  view<WorkHead>(place) = {WorkHead::kReceive, 0, 0, 1 + static_cast<uint32_t>(wr.num_sge)};
  return sizeof(WorkHead) + write_parts(place + sizeof(WorkHead), wr.sg_list, wr.num_sge);
}

// The first half of an entry, which is also what a fault is reported as.
struct Cqe {
  static constexpr uint32_t kOfSend = 0x10;

  [[nodiscard]] uint32_t qp() const { return header >> 12; }
  [[nodiscard]] Status status() const { return Status{static_cast<uint8_t>(header >> 5 & 0x1f)}; }
  [[nodiscard]] bool is_of_send() const { return (header & kOfSend) != 0; }
  [[nodiscard]] Operation operation() const { return Operation{static_cast<uint8_t>(header & 0xf)}; }
  [[nodiscard]] uint16_t request_index() const { return static_cast<uint16_t>(sequence); }

  Be32 header, length, key, sequence;
  Be32 immediate;
  Be32 receive_index;  // in the card's table, for a receive of an SRQ
};

}  // namespace rdmapmd::cxgb4
