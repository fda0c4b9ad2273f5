#include "models/t6/keys.h"

#include <algorithm>

namespace rdmapmd::model::t6 {

namespace {

constexpr uint32_t kUnit = 32;
constexpr Field kInUse{0, 4, 31, 1}, kKeyByte{0, 4, 23, 8}, kValid{0, 4, 22, 1}, kDomain{0, 4, 0, 20};
constexpr Field kRights{4, 4, 28, 4}, kNoRemoteInvalidation{4, 4, 27, 1}, kPageShift{4, 4, 20, 5},
    kStart{16, 8};

}  // namespace

void Keys::write_memory(const Block& request) {
  const uint32_t first = request[{28, 4}], units = request[{24, 4}];
  require(request[{16, 4}] == 0x03800000 && request[{32, 1}] == 0x81,
          "a ULP_TX request writes no inline data");
  require(request[{36, 4}] == units * kUnit && request[{20, 4}] + 1 == request[{7, 1}],
          "the lengths of a write to memory disagree");
  for (uint32_t i = 0; i < units; ++i) {
    const uint64_t address = uint64_t{first + i} * kUnit;
    require(kKeyTable.has(address) || kPageLists.has(address), "the card's memory is written at {:#x}",
            address);
    memory_[first + i].bytes.clear();
    append(memory_[first + i].bytes, request.part(40 + i * kUnit, kUnit));
  }
  const bool is_key = kKeyTable.has(uint64_t{first} * kUnit);
  card_.host.record(!is_key                      ? "MEM_WRITE pages"
                    : memory_[first].has(kInUse) ? "MEM_WRITE key"
                                                 : "MEM_WRITE no key",
                    request.bytes);
}

const Block& Keys::entry_of(uint32_t key, uint32_t pd) const {
  const uint32_t unit = kKeyTable.first / kUnit + (key >> 8);
  const auto found = kKeyTable.has(uint64_t{unit} * kUnit) ? memory_.find(unit) : memory_.end();
  if (found == memory_.end()) throw Fault::key;
  const Block& entry = found->second;
  if (!entry.has(kInUse) || !entry.has(kValid) || entry[kKeyByte] != (key & 0xff)) throw Fault::key;
  if (entry[kDomain] != pd) throw Fault::domain;
  return entry;
}

void Keys::check(const Place& place, uint32_t pd, uint32_t right) const {
  if (place.length == 0) return;
  const Block& entry = entry_of(place.key, pd);
  const uint64_t length = entry.wide({28, 4}) << 32 | entry[{12, 4}],
                 offset = place.address - entry.wide(kStart);
  require(entry.has({4, 4, 26, 1}), "the model has only keys that are based on an address");
  if ((entry[kRights] & right) == 0) throw Fault::right;
  if (place.address + place.length < place.address) throw Fault::wrap;
  if (offset > length || place.length > length - offset) throw Fault::bound;
}

std::pair<uint64_t, uint32_t> Keys::first_part(const Place& place, uint32_t pd) const {
  const Block& entry = entry_of(place.key, pd);
  const uint32_t shift = 12 + entry[kPageShift];
  require(shift <= 27, "key {:#x} has pages of 2^{} bytes", place.key, shift);
  const uint64_t page = uint64_t{1} << shift,
                 index = (place.address >> shift) - (entry.wide(kStart) >> shift);
  const uint64_t at = kPageLists.first + 8 * (entry[{8, 4, 0, 29}] + index);
  const uint64_t start =
      look_up(memory_, static_cast<uint32_t>(at / kUnit), "page list at unit").wide({at % kUnit, 8});
  require(start % page == 0, "key {:#x} has a page at {:#x}", place.key, start);
  return {start + place.address % page,
          static_cast<uint32_t>(std::min<uint64_t>(place.length, page - place.address % page))};
}

Bytes Keys::read(const Place& place, uint32_t pd, uint32_t right) {
  check(place, pd, right);
  Bytes bytes;
  for (uint32_t done = 0; done < place.length; done = static_cast<uint32_t>(bytes.size())) {
    const auto [address, size] = first_part({place.key, place.address + done, place.length - done}, pd);
    append(bytes, card_.dma_read(address, size).bytes);
  }
  return bytes;
}

void Keys::write(const Place& place, uint32_t pd, uint32_t right, std::span<const uint8_t> bytes) {
  check(place, pd, right);
  for (uint32_t done = 0; done < place.length;) {
    const auto [address, size] = first_part({place.key, place.address + done, place.length - done}, pd);
    card_.dma_write(address, bytes.subspan(done, size));
    done += size;
  }
}

void Keys::invalidate(uint32_t key, uint32_t pd, bool by_peer) {
  if (entry_of(key, pd).has(kNoRemoteInvalidation) && by_peer) throw Fault::right;
  memory_.at(kKeyTable.first / kUnit + (key >> 8)).set(kValid, 0);
}

}  // namespace rdmapmd::model::t6
