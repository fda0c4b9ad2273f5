#include "roce/shm/group_table.h"

#include "roce/shm/wake_socket.h"

namespace rdmapmd::roce {
namespace {

// The blocks that are not kept for the first group of each process.
constexpr uint32_t kOtherBlocks = config::kQpBlocks - config::kMaxProcesses;
static_assert(kOtherBlocks == config::kMaxProcesses);

}  // namespace

GroupTable::GroupTable(const Directory& directory)
    : directory_(directory),
      segment_(directory.open_segment("groups", sizeof(Shared))),
      shared_(segment_->as<Shared>()) {
  // A table lasts only while the device is in use. A new one starts at a random slot, so that it is unlikely
  // to repeat the last one's QP numbers.
  for (std::atomic<uint32_t>* next : {&shared_.next_lead, &shared_.next_other}) {
    uint32_t unset = 0;
    next->compare_exchange_strong(unset, 1 + arc4random_uniform(kOtherBlocks));
  }
}

bool GroupTable::is_free(Owner owner) const {
  return owner.id == 0 || !Directory::is_claimed(WakeSocket::name_of(directory_, owner.id));
}

std::optional<GroupTable::Owner> GroupTable::claim_slot(bool is_lead,
                                                        const std::function<Owner(uint32_t)>& make_owner) {
  std::atomic<uint32_t>& next = is_lead ? shared_.next_lead : shared_.next_other;
  const uint32_t start = next++;
  for (uint32_t tried = 0; tried < kOtherBlocks; ++tried) {
    const uint32_t slot = (is_lead ? 0 : config::kMaxProcesses) + (start + tried) % kOtherBlocks;
    Owner before = owner_of(slot);
    if (!is_free(before)) continue;
    if (const Owner owner = make_owner(slot); shared_.blocks[slot].compare_exchange_strong(before, owner)) {
      next += tried;
      return owner;
    }
  }
  return std::nullopt;
}

std::optional<uint32_t> GroupTable::claim_block(Owner owner, uint32_t remainder) {
  for (uint32_t block = config::kQpBlocks - NumberSpace::kMaxBlocks + remainder;
       block >= config::kMaxProcesses; block -= NumberSpace::kMaxBlocks)
    if (Owner before = owner_of(block);
        is_free(before) && shared_.blocks[block].compare_exchange_strong(before, owner))
      return block;
  return std::nullopt;
}

void GroupTable::release(GroupId id) {
  for (std::atomic<Owner>& block : shared_.blocks)
    if (Owner owner = block.load(std::memory_order_relaxed); owner.id == id)
      block.compare_exchange_strong(owner, {});
}

}  // namespace rdmapmd::roce
