// Memory keys, and what each allows.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <cstring>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "rdmapmd_config.h"
#include "support/memory_fault.h"
#include "support/storage.h"

namespace rdmapmd::transport {

using PdId = uint64_t;  // never used twice

struct Region {
  PdId pd;
  unsigned access;  // IBV_ACCESS_*
  uint64_t iova;
  uint64_t length;
  uintptr_t host;  // where `iova` is in this process
};

// A request to open a window onto part of a region.
struct Binding {
  uint32_t key;  // the window's, with a new low byte
  uint32_t region_key;
  unsigned access;
  uint64_t address;
  uint64_t length;
};

// Keys that are kept elsewhere, as a model of a card keeps its own. An empty table passes its questions on.
class ForeignKeys {
 public:
  // `peer_of` is set where a window may be used.
  virtual uint8_t* translate(PdId pd, std::optional<uint32_t> peer_of, uint32_t key, uint64_t iova,
                             uint64_t length, unsigned access) = 0;
  virtual bool bind(PdId pd, uint32_t qp, const Binding& binding) = 0;
  virtual bool invalidate(PdId pd, uint32_t qp, uint32_t key) = 0;

 protected:
  ~ForeignKeys() = default;
};

// One thread at a time adds and removes, while any number translate, bind and invalidate.
//
// The table is one array in reserved address space, so it grows without moving and a lookup is one load.
// An entry takes memory only once it has been used.
class RegionTable : Pinned {
 public:
  // Keys are as hard to guess as `random` is. Throws std::bad_alloc.
  explicit RegionTable(std::function<uint32_t()> random, ForeignKeys* foreign = nullptr);
  ~RegionTable();

  // These return the new key. The table has room for config::kMaxRegions. They throw std::bad_alloc.
  uint32_t add(const Region& region);
  uint32_t add_window(PdId pd, ibv_mw_type type);
  // Nothing new begins to use the key. Once what had begun has ended, restore() or remove() it.
  void suspend(uint32_t key);
  void restore(uint32_t key, const Region& region);
  void remove(uint32_t key);
  // Any thread. Nothing new begins to use these host addresses of the region. It has one hole at most, which
  // grows to cover them, and lasts until fill_hole().
  void punch(uint32_t key, uintptr_t begin, uintptr_t end);
  void fill_hole(uint32_t key);
  // A link copies a payload too late to fail its request, so from now on translation tries reading it.
  void probe_sources() { probes_ = true; }
  [[nodiscard]] bool has_windows(uint32_t key) const { return entries_[slot_of(key)].windows != 0; }

  // These return false, and change nothing, if they are not allowed.
  bool bind(PdId pd, uint32_t qp, const Binding& binding);
  bool invalidate(PdId pd, uint32_t qp, uint32_t key);

  // Null unless the key is a region's, and allows `access` to all of the range.
  [[nodiscard]] uint8_t* translate(PdId pd, uint32_t key, uint64_t iova, uint64_t length,
                                   unsigned access) const {
    uint8_t* bytes = in_whole_region(pd, key, iova, length, access);
    return bytes != nullptr ? bytes : around_hole(pd, key, iova, length, access);
  }

  // The same for a peer of `qp`, which may use a window too.
  [[nodiscard]] uint8_t* translate_remote(PdId pd, uint32_t qp, uint32_t key, uint64_t iova, uint64_t length,
                                          unsigned access) const {
    uint8_t* bytes = in_whole_region(pd, key, iova, length, access);
    return bytes != nullptr ? bytes : translate_unusual(pd, qp, key, iova, length, access);
  }

  // The usual case of walk(): null unless the range is all in the first element, and allowed.
  [[nodiscard]] uint8_t* in_first(PdId pd, const ibv_sge* sge, uint32_t offset, uint32_t size,
                                  unsigned access) const {
    if (size == 0 || uint64_t{offset} + size > sge->length) return nullptr;
    return in_whole_region(pd, sge->lkey, sge->addr + offset, size, access);
  }

  // Gives `take` each part of bytes [offset, offset + size) of a scatter list that is long enough.
  // Stops, and returns false, at the first part whose key does not allow `access`.
  template <class Take>
  bool walk(PdId pd, const ibv_sge* sge, uint32_t offset, uint32_t size, unsigned access, Take take) const {
    for (; size != 0; ++sge) {
      if (offset >= sge->length) {
        offset -= sge->length;
        continue;
      }
      const uint32_t part = std::min(size, sge->length - offset);
      uint8_t* bytes = translate(pd, sge->lkey, sge->addr + offset, part, access);
      if (bytes == nullptr && foreign_ != nullptr)
        bytes = foreign_->translate(pd, std::nullopt, sge->lkey, sge->addr + offset, part, access);
      if (bytes == nullptr) return false;
      take(std::span(bytes, part));
      size -= part;
      offset = 0;
    }
    return true;
  }

  [[gnu::always_inline]] bool scatter(PdId pd, const ibv_sge* sge, uint32_t offset, const uint8_t* from,
                                      uint32_t size) const {
    uint8_t* to = in_first(pd, sge, offset, size, IBV_ACCESS_LOCAL_WRITE);
    if (to == nullptr) [[unlikely]]
      return scatter_parts(pd, sge, offset, from, size);
    return without_fault([=] { fallible_copy(to, from, size); });
  }

  // Lists the parts in `pieces`, and returns how many there are, or -1 if a key is wrong.
  int gather(PdId pd, const ibv_sge* sge, uint32_t offset, uint32_t size,
             std::span<const uint8_t>* pieces) const;

 private:
  bool scatter_parts(PdId pd, const ibv_sge* sge, uint32_t offset, const uint8_t* from, uint32_t size) const;

  // What an entry is, above its key.
  static constexpr uint64_t kRegion = uint64_t{1} << 32;
  static constexpr uint64_t kOpenWindow = uint64_t{2} << 32;
  static constexpr uint64_t kShutWindow = uint64_t{3} << 32;
  static constexpr uint64_t kChangingWindow = uint64_t{4} << 32;
  static constexpr uint64_t kRegionWithHole = uint64_t{5} << 32;
  // The low byte of a key is left out of the slot: verbs lets the owner of a memory window choose it.
  static constexpr unsigned kSlotShift = 8;
  static constexpr uint32_t kSlotMask = config::kMaxRegions - 1;
  // The table grows by a block of slots at a time.
  static constexpr uint32_t kBlockSlots = 4096;
  // A key's slot is drawn from at least this many, until the table is nearly full.
  static constexpr uint32_t kSpareSlots = 15 * kBlockSlots;

  struct alignas(kCacheLine) Entry {
    std::atomic<uint64_t> key;  // 0 if it is free
    Region region;
    std::atomic<uint32_t> windows;  // that are open onto a region
    // Of a window.
    uint32_t parent_key;  // 0 unless it is open
    uint32_t qp;          // the only one that may use or invalidate one of type 2
    ibv_mw_type type;
  };

  // All zeros is none, and both bounds only rise.
  struct Hole {
    std::atomic<uintptr_t> inverted_begin, end;
  };

  static uint8_t* locate(const Region& region, PdId pd, uint64_t iova, uint64_t length, unsigned access) {
    const uint64_t offset = iova - region.iova;
    if (region.pd != pd || (region.access & access) != access) return nullptr;
    if (offset > region.length || length > region.length - offset) return nullptr;
    return reinterpret_cast<uint8_t*>(region.host + offset);
  }

  [[nodiscard]] uint8_t* in_whole_region(PdId pd, uint32_t key, uint64_t iova, uint64_t length,
                                         unsigned access) const {
    const Entry& entry = entries_[slot_of(key)];
    if (entry.key.load(std::memory_order_acquire) != (kRegion | key)) return nullptr;
    return unless_unreadable(locate(entry.region, pd, iova, length, access), length, access);
  }

  uint8_t* unless_unreadable(uint8_t* bytes, uint64_t length, unsigned access) const {
    const bool reads = access == 0 || access == IBV_ACCESS_REMOTE_READ;
    return reads && probes_.load(std::memory_order_relaxed) ? probe(bytes, length) : bytes;
  }

  // holes.cpp
  [[gnu::pure]] static uint8_t* probe(uint8_t* bytes, uint64_t length) noexcept;
  uint8_t* unless_in_hole(uint32_t key, uint8_t* bytes, uint64_t length) const;
  [[nodiscard]] uint8_t* around_hole(PdId pd, uint32_t key, uint64_t iova, uint64_t length,
                                     unsigned access) const;
  [[nodiscard]] uint8_t* translate_unusual(PdId pd, uint32_t qp, uint32_t key, uint64_t iova, uint64_t length,
                                           unsigned access) const;

  void add_block();
  uint32_t draw_key();
  [[nodiscard]] uint8_t* through_window(PdId pd, uint32_t qp, uint32_t key, uint64_t iova, uint64_t length,
                                        unsigned access) const;
  uint8_t* hold_parent(PdId pd, const Binding& binding);
  void release_parent(Entry& window);

  static constexpr size_t kBytes = config::kMaxRegions * (sizeof(Entry) + sizeof(Hole));

  static uint32_t slot_of(uint32_t key) { return (key >> kSlotShift) & kSlotMask; }

  std::vector<uint32_t> unused_blocks_;  // which are read-only, and read as free entries
  std::vector<uint32_t> free_slots_;     // of the other blocks
  std::function<uint32_t()> random_;
  ForeignKeys* foreign_;
  Entry* entries_;
  Hole* holes_;  // after the entries
  std::atomic<bool> probes_ = false;
};

}  // namespace rdmapmd::transport
