#include "transport/keys.h"

#include <sys/mman.h>

namespace rdmapmd::transport {
namespace {

// Touches the first and the last byte. It returns `bytes` so that the caller need not keep it in a register.
RDMAPMD_MAY_FAULT uint8_t* touch_ends(uint8_t* bytes, uint64_t length) {
  const volatile uint8_t* source = bytes;
  [[maybe_unused]] const uint8_t first = source[0], last = source[length - 1];
  return bytes;
}

}  // namespace

void* reserve_zeros(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return memory;
}

KeyTable::KeyTable() : entries_(static_cast<Entry*>(reserve_zeros(config::kMaxRegions * sizeof(Entry)))) {}

KeyTable::~KeyTable() { munmap(entries_, config::kMaxRegions * sizeof(Entry)); }

// Returns null if the bytes cannot be read. A packet's payload spans two pages at most, so its ends suffice.
[[gnu::noinline]] uint8_t* KeyTable::probe(uint8_t* bytes, uint64_t length) noexcept {
  if (bytes == nullptr || length == 0) return bytes;
  return without_fault([&] { bytes = opaque(touch_ends)(bytes, length); }) ? bytes : nullptr;
}

bool KeyTable::allows_whole_region(PdId pd, uint32_t key, unsigned access) const {
  const Entry& entry = entries_[slot_of(key)];
  return static_cast<uint32_t>(entry.key.load(std::memory_order_acquire)) == key &&
         translate(pd, key, entry.region.iova, entry.region.length, access) != nullptr;
}

bool KeyTable::scatter_to_sges(PdId pd, const ibv_sge* sge, uint32_t offset, const uint8_t* from,
                               uint32_t size) const {
  const auto copy = [&from](std::span<uint8_t> to) {
    fallible_copy(to.data(), from, to.size());
    from += to.size();
  };
  bool allowed = false;
  return without_fault(
             [&] { allowed = for_each_segment(pd, sge, offset, size, IBV_ACCESS_LOCAL_WRITE, copy); }) &&
         allowed;
}

int KeyTable::gather(PdId pd, const ibv_sge* sge, uint32_t offset, uint32_t size,
                     std::span<const uint8_t>* segments) const {
  int count = 0;
  return for_each_segment(pd, sge, offset, size, 0,
                          [&](std::span<uint8_t> segment) { segments[count++] = segment; })
             ? count
             : -1;
}

}  // namespace rdmapmd::transport
