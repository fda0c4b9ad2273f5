#include "models/t6/tpt.h"

#include <algorithm>

#include "models/t6/layout.h"

namespace rdmapmd::model::t6 {

namespace {

constexpr uint32_t kUnit = 32;

}  // namespace

void Tpt::write_memory(const Block& wr) {
  const uint32_t first = wr[mem_write::kAddress], units = wr[mem_write::kDataUnits];
  require(wr[mem_write::kCommand] == 0x03800000 && wr[mem_write::kSubCommand] == 0x81,
          "a ULP_TX request writes no inline data");
  require(wr[mem_write::kImmediateLength] == units * kUnit && wr[mem_write::kLen16] + 1 == wr[fw_wr::kLen16],
          "the lengths of a write to memory disagree");
  for (uint32_t i = 0; i < units; ++i) {
    const uint64_t address = uint64_t{first + i} * kUnit;
    require(kTptMemory.has(address) || kPblMemory.has(address), "adapter memory is written at {:#x}",
            address);
    memory_[first + i].bytes.clear();
    append(memory_[first + i].bytes, wr.slice(40 + i * kUnit, kUnit));
  }
  const bool is_tpt = kTptMemory.has(uint64_t{first} * kUnit);
  card_.host.record(!is_tpt                            ? "MEM_WRITE pages"
                    : memory_[first].has(tpte::kValid) ? "MEM_WRITE key"
                                                       : "MEM_WRITE no key",
                    wr.bytes);
}

const Block& Tpt::entry_of(uint32_t stag, uint32_t pd) const {
  const uint32_t unit = kTptMemory.first / kUnit + (stag >> 8);
  const auto found = kTptMemory.has(uint64_t{unit} * kUnit) ? memory_.find(unit) : memory_.end();
  if (found == memory_.end()) throw CqeStatus::stag;
  const Block& entry = found->second;
  if (!entry.has(tpte::kValid) || !entry.has(tpte::kStagState) || entry[tpte::kStagKey] != (stag & 0xff))
    throw CqeStatus::stag;
  if (entry[tpte::kPdId] != pd) throw CqeStatus::pdid;
  return entry;
}

void Tpt::check(const TaggedBuffer& buffer, uint32_t pd, uint32_t access) const {
  if (buffer.length == 0) return;
  const Block& entry = entry_of(buffer.stag, pd);
  const uint64_t length = entry.wide(tpte::kLengthHigh) << 32 | entry[tpte::kLengthLow],
                 offset = buffer.address - entry.wide(tpte::kVa);
  require(entry.has(tpte::kVaBased), "only VA-based STags are modelled");
  if ((entry[tpte::kPermissions] & access) == 0) throw CqeStatus::access;
  if (buffer.address + buffer.length < buffer.address) throw CqeStatus::wrap;
  if (offset > length || buffer.length > length - offset) throw CqeStatus::bound;
}

std::pair<uint64_t, uint32_t> Tpt::first_page(const TaggedBuffer& buffer, uint32_t pd) const {
  const Block& entry = entry_of(buffer.stag, pd);
  const uint32_t shift = 12 + entry[tpte::kPageShift];
  require(shift <= 27, "STag {:#x} has pages of 2^{} bytes", buffer.stag, shift);
  const uint64_t page = uint64_t{1} << shift,
                 index = (buffer.address >> shift) - (entry.wide(tpte::kVa) >> shift);
  const uint64_t at = kPblMemory.first + 8 * (entry[tpte::kPblAddress] + index);
  const uint64_t start =
      look_up(memory_, static_cast<uint32_t>(at / kUnit), "PBL at unit").wide({at % kUnit, 8});
  require(start % page == 0, "STag {:#x} has a page at {:#x}", buffer.stag, start);
  return {start + buffer.address % page,
          static_cast<uint32_t>(std::min<uint64_t>(buffer.length, page - buffer.address % page))};
}

Bytes Tpt::read(const TaggedBuffer& buffer, uint32_t pd, uint32_t access) {
  check(buffer, pd, access);
  Bytes bytes;
  for (uint32_t done = 0; done < buffer.length; done = static_cast<uint32_t>(bytes.size())) {
    const auto [address, size] = first_page({buffer.stag, buffer.address + done, buffer.length - done}, pd);
    append(bytes, card_.dma_read(address, size).bytes);
  }
  return bytes;
}

void Tpt::write(const TaggedBuffer& buffer, uint32_t pd, uint32_t access, std::span<const uint8_t> bytes) {
  check(buffer, pd, access);
  for (uint32_t done = 0; done < buffer.length;) {
    const auto [address, size] = first_page({buffer.stag, buffer.address + done, buffer.length - done}, pd);
    card_.dma_write(address, bytes.subspan(done, size));
    done += size;
  }
}

void Tpt::invalidate(uint32_t stag, uint32_t pd, bool by_peer) {
  if (entry_of(stag, pd).has(tpte::kNoRemoteInvalidation) && by_peer) throw CqeStatus::access;
  memory_.at(kTptMemory.first / kUnit + (stag >> 8)).set(tpte::kStagState, 0);
}

}  // namespace rdmapmd::model::t6
