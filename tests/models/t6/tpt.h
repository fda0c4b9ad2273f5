#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "models/t6/hma.h"

namespace rdmapmd::model::t6 {

// The status of an error CQE: T4_ERR_* in Linux's iw_cxgb4. The model throws it.
enum class CqeStatus : uint8_t {
  stag = 0x01,
  pdid = 0x02,
  access = 0x04,
  wrap = 0x05,
  bound = 0x06,
  crc = 0x10,
  pdu_length = 0x12,
  out_of_rqe = 0x13,
  opcode = 0x16,
  msn = 0x18,
  mo = 0x1a,
  ird_overflow = 0x1d,
  rqe_addr_bound = 0x1e,
};

// A range of registered memory: an STag, a tagged offset and a length. An SGE of a WR is one too.
struct TaggedBuffer {
  uint32_t stag;
  uint64_t address;
  uint32_t length;
};

// The TPT, which has an entry for each STag, and the PBLs, which list their pages. Both are in adapter
// memory. An access that they forbid throws CqeStatus.
class Tpt {
 public:
  static constexpr uint32_t kRemoteWrite = 1, kRemoteRead = 2, kLocalWrite = 4, kLocalRead = 8;

  Tpt(Function& card, const Capabilities& capabilities, Hma& hma)
      : card_(card), tpt_(capabilities.tpt), pbl_(capabilities.pbl), hma_(hma) {}

  // Executes a ULP_TX_MEM_WRITE, by which the driver writes TPT entries and PBLs.
  void write_memory(const Block& wr);
  void check(const TaggedBuffer& buffer, uint32_t pd, uint32_t access) const;
  Bytes read(const TaggedBuffer& buffer, uint32_t pd, uint32_t access);
  void write(const TaggedBuffer& buffer, uint32_t pd, uint32_t access, std::span<const uint8_t> bytes);
  void invalidate(uint32_t stag, uint32_t pd, bool by_peer);
  // Whether a valid STag starts in this IOVA range.
  [[nodiscard]] bool holds(uint64_t address, size_t size) const;

 private:
  void on_new_entry(uint32_t unit);
  [[nodiscard]] const Block& entry_of(uint32_t stag, uint32_t pd) const;
  // Returns the DMA address of a buffer's start, and how many of its bytes lie in that page.
  [[nodiscard]] std::pair<uint64_t, uint32_t> first_page(const TaggedBuffer& buffer, uint32_t pd) const;

  Function& card_;
  Range tpt_, pbl_;
  Hma& hma_;
  // The IOVA at which each valid STag starts. `start_of_` finds it by the address of the TPT entry, in units
  // of 32 bytes.
  std::multiset<uint64_t> starts_;
  std::map<uint32_t, std::multiset<uint64_t>::iterator> start_of_;
  std::unordered_map<uint32_t, Block> memory_;  // in units of 32 bytes
};

}  // namespace rdmapmd::model::t6
