// What firmware commands take for queues. Only the fields that are used have names.
#pragma once

#include "common/mellanox/base/contexts.h"

namespace rdmapmd::mthca {

using namespace mellanox;

// Of an EQ or a CQ: its ring is a region.
inline constexpr uint32_t kTranslated = 1 << 18;

struct EqContext {
  static constexpr uint32_t kOwnedByCard = 1 << 24, kArmed = 9 << 8;
  static constexpr uint8_t kFirstVector = 128;

  Be32 flags;
  Unused<8> unused0;
  uint8_t log_entries;
  Unused<10> unused1;
  uint8_t interrupt;
  Be32 pd, key;
};
static_assert(offsetof(EqContext, key) == 0x1c);

struct CqContext {
  Be32 flags;
  Unused<8> unused0;
  Be32 log_entries_and_uar, error_eq, eq, pd, key;
  Unused<16> unused1;
  Be32 number, consumer_record, alarm_record;
};
static_assert(offsetof(CqContext, number) == 0x30);

struct SrqContext {
  Be32 log_entries_and_number, key, record;
  Be32 log_stride_and_uar;  // the first in the top three bits, in units of 16 bytes
  Unused<8> unused;
  Be32 eq_and_pd;
};

struct QpPath {
  uint8_t port;
  Unused<2> unused;
  uint8_t pkey_index;
  uint8_t rnr_retries;  // the top three bits
  uint8_t global_and_path_bits;
  Be16 lid;
  uint8_t timeout;  // the top five bits
  uint8_t gid_index, rate, hop_limit;
  Be32 level_class_and_flow;
  wire::Address gid;
};
static_assert(sizeof(QpPath) == 32);

struct QpContext {
  static constexpr uint16_t kSendsEvents = 1 << 8;  // in `flags`
  // In `requester`: how often it asks for an ACK, how much may be in flight, and what it may send.
  static constexpr uint32_t kPace = 10U << 28 | 9 << 24, kWrites = 1 << 14, kFetches = 1 << 15 | 1 << 13;
  static constexpr uint32_t kCompletesReceives = 1 << 3;  // in `responder`
  static constexpr uint8_t kApplicationSchedule = 2;

  uint8_t state;  // in the high half
  uint8_t service;
  Be16 flags;
  Unused<4> unused0;
  uint8_t mtu_and_log_message, receive_shape, send_shape, schedule;
  Be32 uar, number, peer;
  Unused<8> unused1;
  QpPath path, alternate_path;
  Unused<4> unused2;
  Be32 pd;
  Unused<4> unused3;
  Be32 ring_key, requester;
  Unused<4> unused4;
  Be32 send_psn, send_cq, send_offset, send_record;
  Unused<8> unused5;
  Be32 responder, rnr_timer_and_psn, fetch_memory, receive_cq;
  Unused<4> unused6;
  Be32 receive_record, qkey, srq;
};
static_assert(offsetof(QpContext, requester) == 0x70 && offsetof(QpContext, srq) == 0xac);

// Options of a transition that are InfiniHost's own.
inline constexpr uint32_t kPortOption = 1 << 11, kRnrRetriesOptions = 1 << 13 | 1 << 15;

}  // namespace rdmapmd::mthca
