#include "models/mellanox/mpt.h"

#include <bit>

#include "models/mellanox/hca.h"

namespace rdmapmd::model::mellanox {
namespace {

// An MPT entry (Linux's struct mlx4_mpt_entry).
constexpr Field kMptStatus{0, 1, 4}, kMio{0, 4, 17, 1}, kAccess{0, 4, 10, 6}, kLocalRead{0, 4, 10, 1},
    kPhysical{0, 4, 9, 1}, kIsRegion{0, 4, 8, 1};
constexpr Field kBoundToQp{4, 4, 7, 1}, kMptKey{8, 4}, kInvalidation{0xc, 4, 24, 2}, kMptPd{0xc, 4, 0, 24};
constexpr Field kMptStart{0x10, 8}, kMptLength{0x18, 8};
// InfiniHost has its page size in the second word, and ConnectX has it after the MTT's address.
constexpr Field kQpnOrPageSize{4, 4}, kMttAddress{0x2c, 8}, kEntitySize{0x38, 4};
constexpr uint32_t kFree = 3, kSwOwns = 0xf;

unsigned access_of(const Block& entry) {
  unsigned access = 0;
  for (unsigned bit = 11;
       const unsigned flag : {IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_WRITE,
                              IBV_ACCESS_REMOTE_ATOMIC, IBV_ACCESS_MW_BIND})
    if (entry.has({0, 4, bit++, 1})) access |= flag;
  return access;
}

}  // namespace

uint32_t Mpt::index_of(uint32_t key) const {
  return static_cast<uint32_t>((key >> 8) % hca_.mpt_table.entries);
}

void Mpt::add(Command& command) {
  const Block& mpt_entry = command.read_inbox(kMptBytes);
  Entry entry{std::rotl(mpt_entry[kMptKey], 8), mpt_entry[kMptPd], access_of(mpt_entry),
              mpt_entry.wide(kMptStart), mpt_entry.wide(kMptLength)};
  entry.can_invalidate = mpt_entry.has(kInvalidation);
  require_only(mpt_entry, "the MPT entry",
               {kMptStatus, kMio, kAccess, kPhysical, kIsRegion, kQpnOrPageSize, kMptKey, kInvalidation,
                kMptPd, kMptStart, kMptLength, kMttAddress, kEntitySize});
  hca_.mpt_table.check(hca_.icm, command.in_modifier);
  hca_.check_pd(entry.pd);
  require(index_of(entry.key) == command.in_modifier, "the key {:#x} is not of entry {}", entry.key,
          command.in_modifier);
  require(!entries_.contains(command.in_modifier), "MPT entry {} is in use", command.in_modifier);
  if (!mpt_entry.has(kIsRegion)) {
    entry.window = mpt_entry.has(kBoundToQp) ? IBV_MW_TYPE_2 : IBV_MW_TYPE_1;
    command.subject = fmt::format("window{}", static_cast<int>(*entry.window));
    require(hca_.windows_enabled, "INIT_HCA did not enable windows");
    require((mpt_entry[kMptStatus] == kFree) == mpt_entry.has(kBoundToQp),
            "a window must start free if and only if it is of type 2");
  } else {
    command.subject = mpt_entry.has(kPhysical) ? "physical" : "region";
    require(mpt_entry.has(kLocalRead), "the MR lacks local read access");
    require(mpt_entry[kMptStatus] == kSwOwns && mpt_entry.has(kMio),
            "the MR is not software's, or lacks MIO");
    require(!mpt_entry.has(kPhysical) || (entry.access & ~unsigned{IBV_ACCESS_LOCAL_WRITE}) == 0,
            "a physical MR opens all memory to peers");
  }
  if (mpt_entry.has(kIsRegion) && !mpt_entry.has(kPhysical)) {
    entry.pages = hca_.mtt_range_of_mr(mpt_entry);
    entry.first_byte = entry.start % entry.pages->page_size();
    for (const uint64_t offset : {entry.first_byte, entry.first_byte + entry.length - 1})
      hca_.card.locate(entry.pages->bus_address(offset), (entry.access & IBV_ACCESS_LOCAL_WRITE) != 0);
  }
  entries_.emplace(command.in_modifier, entry);
}

void Mpt::remove(uint32_t index) {
  require(entries_.contains(index), "MPT entry {} is not in use", index);
  for (const auto& [other, entry] : entries_)
    if (entry.parent && index_of(*entry.parent) == index) throw ExpectedFailure{Status::region_bound};
  entries_.erase(index);
}

std::optional<ibv_mw_type> Mpt::window_type(uint32_t key) const {
  const auto found = entries_.find(index_of(key));
  return found == entries_.end() ? std::nullopt : found->second.window;
}

const Mpt::Entry* Mpt::find(transport::PdId pd, uint32_t key) const {
  const auto found = entries_.find(index_of(key));
  return found != entries_.end() && found->second.key == key && found->second.pd == pd ? &found->second
                                                                                       : nullptr;
}

MttRange Mpt::queue_buffer(uint32_t pd, uint32_t key, uint64_t size, bool writes) {
  const Entry* region = find(pd, key);
  if (region == nullptr || !region->pages)
    throw CommandError(Status::bad_resource, "PD {} has no MR {:#x}", pd, key);
  require(region->start == 0 && region->length >= size, "the MR does not hold a queue of {} bytes at 0",
          size);
  require(!writes || (region->access & IBV_ACCESS_LOCAL_WRITE) != 0,
          "the queue's MR lacks local write access");
  return *region->pages;
}

uint8_t* Mpt::translate_miss(transport::PdId pd, std::optional<uint32_t> responder_qp, uint32_t key,
                             uint64_t iova, uint64_t length, unsigned access) const {
  const Entry* entry = find(pd, key);
  if (entry == nullptr || (entry->access & access) != access) return nullptr;
  if (entry->window &&
      (!entry->parent || !responder_qp || (entry->window == IBV_MW_TYPE_2 && entry->qp != responder_qp)))
    return nullptr;
  const uint64_t offset = iova - entry->start;
  if (offset > entry->length || length > entry->length - offset || length == 0) return nullptr;

  return bounce_buffers_.locate(
      hca_.card, length, (access & ~unsigned{IBV_ACCESS_REMOTE_READ}) != 0, [&](uint64_t at) {
        return entry->pages ? entry->pages->bus_address(entry->first_byte + offset + at) : iova + at;
      });
}

bool Mpt::bind(transport::PdId pd, uint32_t qp, const transport::WindowBind& binding) {
  const auto found = entries_.find(index_of(binding.key));
  if (found == entries_.end()) return false;
  Entry& window = found->second;
  if (!window.window || window.pd != pd || (window.key ^ binding.key) > 0xff) return false;
  if (window.window == IBV_MW_TYPE_2 && (window.parent || binding.length == 0)) return false;
  if (binding.length == 0) {
    window.parent.reset();
    window.key = binding.key;
    return true;
  }

  const bool remote_writes = (binding.access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  const unsigned needed = IBV_ACCESS_MW_BIND | (remote_writes ? IBV_ACCESS_LOCAL_WRITE : 0);
  const Entry* region = find(pd, binding.region_key);
  if (region == nullptr || region->window || !region->pages || (region->access & needed) != needed)
    return false;
  const uint64_t offset = binding.address - region->start;
  if (offset > region->length || binding.length > region->length - offset) return false;
  window.key = binding.key;
  window.access = binding.access;
  window.start = (binding.access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : binding.address;
  window.length = binding.length;
  window.pages = region->pages;
  window.first_byte = region->first_byte + offset;
  window.parent = region->key;
  window.qp = qp;
  return true;
}

bool Mpt::invalidate(transport::PdId pd, uint32_t qp, uint32_t key) {
  Entry* entry = find(pd, key) != nullptr ? &entries_.at(index_of(key)) : nullptr;
  if (entry == nullptr || !entry->can_invalidate || (entry->parent && entry->qp != qp)) return false;
  entry->parent.reset();
  entry->length = 0;
  return true;
}

}  // namespace rdmapmd::model::mellanox
