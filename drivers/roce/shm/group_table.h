#pragma once

#include <atomic>

#include "roce/number_space.h"
#include "roce/shm/directory.h"

namespace rdmapmd::roce {

// Identifies a poll group of a shared-memory device. The low bits are its slot, which is its first block of
// QP numbers. The rest is random, and tells the successive owners of a slot apart. No group has the id 0.
using GroupId = uint32_t;
inline constexpr uint32_t kSlots = 1U << (24 - config::kQpBlockBits);
inline uint32_t slot_of(GroupId id) { return id % kSlots; }

// The owner of each block of QP numbers, in memory that all of a device's processes share. Each entry is one
// atomic word, so a process that stops or dies holds no lock. A group lives while its WakeSocket does.
class GroupTable {
 public:
  struct Owner {
    bool operator==(const Owner&) const = default;

    GroupId id;
    int inbox;  // the id of its segment
  };

  // Throws Failure.
  explicit GroupTable(const Directory& directory);

  // The id is 0 for a free block. An owner that has been killed stays until someone calls release().
  [[nodiscard]] Owner owner_of(uint32_t block) const {
    return shared_.blocks[block % kSlots].load(std::memory_order_acquire);
  }
  // Claims a slot for the owner that `make_owner` returns for it. `make_owner` may be called more than once.
  std::optional<Owner> claim_slot(bool is_lead, const std::function<Owner(uint32_t slot)>& make_owner);
  // See NumberSpace::ClaimBlock.
  std::optional<uint32_t> claim_block(Owner owner, uint32_t remainder);
  void release(GroupId id);

 private:
  struct Shared {
    std::array<std::atomic<Owner>, kSlots> blocks;
    // Slots are claimed round-robin, so that a dead process's QP numbers are reused last.
    std::atomic<uint32_t> next_lead, next_other;
  };

  [[nodiscard]] bool is_free(Owner owner) const;

  const Directory& directory_;
  const std::unique_ptr<Segment> segment_;
  Shared& shared_;
};

}  // namespace rdmapmd::roce
