#pragma once

#include <unordered_map>

#include "models/t6/options.h"

namespace rdmapmd::model::t6 {

// Why a request fails, as a completion says it.
enum class Fault : uint8_t {
  key = 0x01,
  domain = 0x02,
  right = 0x04,
  wrap = 0x05,
  bound = 0x06,
  crc = 0x10,
  length = 0x12,
  no_receive = 0x13,
  opcode = 0x16,
  sequence = 0x18,
  offset = 0x1a,
  too_many_reads = 0x1d,
  receive_table = 0x1e,
};

struct Place {
  uint32_t key;
  uint64_t address;
  uint32_t length;
};

// The tables of keys and of pages, in the card's memory. An access that they forbid throws Fault.
class Keys {
 public:
  static constexpr uint32_t kRemoteWrite = 1, kRemoteRead = 2, kLocalWrite = 4, kLocalRead = 8;

  explicit Keys(Function& card) : card_(card) {}

  void write_memory(const Block& request);
  void check(const Place& place, uint32_t pd, uint32_t right) const;
  Bytes read(const Place& place, uint32_t pd, uint32_t right);
  void write(const Place& place, uint32_t pd, uint32_t right, std::span<const uint8_t> bytes);
  void invalidate(uint32_t key, uint32_t pd, bool by_peer);

 private:
  [[nodiscard]] const Block& entry_of(uint32_t key, uint32_t pd) const;
  // Where the place begins, and how much of it lies in that page.
  [[nodiscard]] std::pair<uint64_t, uint32_t> first_part(const Place& place, uint32_t pd) const;

  Function& card_;
  std::unordered_map<uint32_t, Block> memory_;  // in units of 32 bytes
};

}  // namespace rdmapmd::model::t6
