// The software adapter's memory regions and memory windows.
#pragma once

#include <functional>
#include <vector>

#include "transport/keys.h"

namespace rdmapmd::transport {

// One thread at a time adds and removes, while any number translate, bind and invalidate.
class RegionTable final : public KeyTable {
 public:
  // Keys are as hard to guess as `random` is. Throws std::bad_alloc.
  explicit RegionTable(std::function<uint32_t()> random);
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

  bool bind(PdId pd, uint32_t qp, const WindowBind& binding) override;
  bool invalidate(PdId pd, uint32_t qp, uint32_t key) override;

 private:
  // The kinds of entry beside kRegion.
  static constexpr uint64_t kOpenWindow = uint64_t{2} << 32;
  static constexpr uint64_t kShutWindow = uint64_t{3} << 32;
  static constexpr uint64_t kChangingWindow = uint64_t{4} << 32;
  static constexpr uint64_t kRegionWithHole = uint64_t{5} << 32;
  // The table grows by a block of slots at a time.
  static constexpr uint32_t kBlockSlots = 4096;
  // A key's slot is drawn from at least this many, until the table is nearly full.
  static constexpr uint32_t kSpareSlots = 15 * kBlockSlots;

  // All zeros is none, and both bounds only rise.
  struct Hole {
    std::atomic<uintptr_t> inverted_begin, end;
  };

  // holes.cpp
  [[nodiscard]] uint8_t* translate_miss(PdId pd, std::optional<uint32_t> peer_of, uint32_t key, uint64_t iova,
                                        uint64_t length, unsigned access) const override;
  uint8_t* unless_in_hole(uint32_t key, uint8_t* bytes, uint64_t length) const;

  void add_block();
  uint32_t draw_key();
  [[nodiscard]] uint8_t* through_window(PdId pd, uint32_t qp, uint32_t key, uint64_t iova, uint64_t length,
                                        unsigned access) const;
  uint8_t* hold_parent(PdId pd, const WindowBind& binding);
  void release_parent(Entry& window);

  std::vector<uint32_t> unused_blocks_;  // which are read-only, and read as free entries
  std::vector<uint32_t> free_slots_;     // of the other blocks
  std::function<uint32_t()> random_;
  Hole* const holes_;  // by slot, as the entries
};

}  // namespace rdmapmd::transport
