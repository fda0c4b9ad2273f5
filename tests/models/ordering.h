// A weakly ordered memory between a driver and a model, which shows missing and misplaced barriers on any
// CPU. It needs a build with -Doptimization=0 and a model in the test's own process. Otherwise barriers are
// not reported to it, and it checks nothing.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "models/block.h"

namespace rdmapmd::model {

// A range of IOVAs.
struct Extent {
  uint64_t address;
  size_t size;
};

// The driver's write barriers divide time into epochs. A device may see the stores of one epoch in any order,
// so this records the epoch in which each 32-bit word last changed.
class StoreOrder {
 public:
  // Every barrier compares all watched memory with a copy, so no more than this is watched.
  static constexpr size_t kMaxWatched = 1 << 20;

  // `memory` lies within one page, and is aligned to 32 bits.
  void watch(uint64_t address, std::span<const uint8_t> memory);
  void forget(Extent extent);
  void on_barrier();
  // The device's own stores belong to no epoch.
  void on_device_write(uint64_t address, std::span<const uint8_t> bytes);

  // The last epoch in which a watched word of the extent changed, or nothing if none has.
  std::optional<uint64_t> last_change(Extent extent);
  [[nodiscard]] uint64_t epoch() const { return epoch_; }

 private:
  struct Piece {
    const uint8_t* memory;
    Bytes copy;
    std::vector<uint64_t> epochs;  // 0 for a word that has not changed
  };

  void note_changes(Piece& piece) const;
  // Calls `visit` with each piece that overlaps the extent, and the bounds of the overlap within it.
  template <class Visit>
  void for_each(Extent extent, Visit visit);

  std::map<uint64_t, Piece> pieces_;
  size_t watched_ = 0;
  uint64_t epoch_ = 1;
};

// Until a read barrier, a CPU may see the ownership bit of a new entry together with the old contents. So the
// contents are held back here until the driver's next read barrier.
class LoadOrder {
 public:
  void hold(uint8_t* to, std::span<const uint8_t> bytes) {
    held_.emplace_back(to, Bytes(bytes.begin(), bytes.end()));
  }
  void on_barrier();

 private:
  std::vector<std::pair<uint8_t*, Bytes>> held_;
};

}  // namespace rdmapmd::model
