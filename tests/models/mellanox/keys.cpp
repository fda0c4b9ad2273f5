#include "models/mellanox/keys.h"

#include <bit>

#include "models/mellanox/hca.h"

namespace rdmapmd::model::mellanox {
namespace {

constexpr Field kKeyStatus{0, 1, 4}, kLocalRead{0, 4, 10, 1}, kPhysical{0, 4, 9, 1}, kIsRegion{0, 4, 8, 1};
constexpr Field kBoundToQp{4, 4, 7, 1}, kKey{8, 4}, kInvalidation{0xc, 4, 24, 2}, kKeyPd{0xc, 4, 0, 24};
constexpr Field kStart{0x10, 8}, kKeyLength{0x18, 8};
constexpr uint32_t kFree = 3;

unsigned access_in(const Block& entry) {
  unsigned access = 0;
  for (unsigned bit = 11;
       const unsigned right : {IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_WRITE,
                               IBV_ACCESS_REMOTE_ATOMIC, IBV_ACCESS_MW_BIND})
    if (entry.has({0, 4, bit++, 1})) access |= right;
  return access;
}

}  // namespace

uint32_t Keys::index_of(uint32_t key) const {
  return static_cast<uint32_t>((key >> 8) % hca_.mpt_table.entries);
}

void Keys::add(Command& command) {
  const Block& given = command.read(kMptBytes);
  Entry entry{std::rotl(given[kKey], 8), given[kKeyPd], access_in(given), given.wide(kStart),
              given.wide(kKeyLength)};
  entry.invalidates = given.has(kInvalidation);
  hca_.mpt_table.check(hca_.memory, command.modifier);
  hca_.check_pd(entry.pd);
  require(index_of(entry.key) == command.modifier, "the key {:#x} is not of entry {}", entry.key,
          command.modifier);
  require(!mpt_.contains(command.modifier), "MPT entry {} is in use", command.modifier);
  if (!given.has(kIsRegion)) {
    entry.window = given.has(kBoundToQp) ? IBV_MW_TYPE_2 : IBV_MW_TYPE_1;
    command.subject = fmt::format("window{}", static_cast<int>(*entry.window));
    require(hca_.windows_enabled, "INIT_HCA did not enable windows");
    require((given[kKeyStatus] == kFree) == given.has(kBoundToQp), "just a window of type 2 starts free");
  } else {
    command.subject = given.has(kPhysical) ? "physical" : "region";
    require(given.has(kLocalRead), "the region cannot be read");
  }
  if (given.has(kIsRegion) && !given.has(kPhysical)) {
    entry.pages = hca_.pages_of_region(given);
    entry.first_byte = entry.start % entry.pages->page_size();
    for (const uint64_t offset : {entry.first_byte, entry.first_byte + entry.length - 1})
      hca_.card.locate(entry.pages->bus_address(offset), (entry.access & IBV_ACCESS_LOCAL_WRITE) != 0);
  }
  mpt_.emplace(command.modifier, entry);
}

void Keys::remove(uint32_t index) {
  require(mpt_.contains(index), "MPT entry {} is not in use", index);
  for (const auto& [other, entry] : mpt_)
    if (entry.parent && index_of(*entry.parent) == index) throw Setback{Status::region_bound};
  mpt_.erase(index);
}

std::optional<ibv_mw_type> Keys::window_type(uint32_t key) const {
  const auto found = mpt_.find(index_of(key));
  return found == mpt_.end() ? std::nullopt : found->second.window;
}

const Keys::Entry* Keys::find(transport::PdId pd, uint32_t key) const {
  const auto found = mpt_.find(index_of(key));
  return found != mpt_.end() && found->second.key == key && found->second.pd == pd ? &found->second : nullptr;
}

Translation Keys::ring(uint32_t pd, uint32_t key, uint64_t size, bool writes) {
  const Entry* region = find(pd, key);
  if (region == nullptr || !region->pages)
    throw Refusal(Status::bad_resource, "PD {} has no region {:#x}", pd, key);
  require(region->start == 0 && region->length >= size, "the region does not hold a ring of {} bytes at 0",
          size);
  require(!writes || (region->access & IBV_ACCESS_LOCAL_WRITE) != 0, "the ring's region cannot be written");
  return *region->pages;
}

uint8_t* Keys::translate_miss(transport::PdId pd, std::optional<uint32_t> peer_of, uint32_t key,
                              uint64_t iova, uint64_t length, unsigned access) const {
  const Entry* entry = find(pd, key);
  if (entry == nullptr || (entry->access & access) != access) return nullptr;
  if (entry->window &&
      (!entry->parent || !peer_of || (entry->window == IBV_MW_TYPE_2 && entry->qp != peer_of)))
    return nullptr;
  const uint64_t offset = iova - entry->start;
  if (offset > entry->length || length > entry->length - offset || length == 0) return nullptr;

  const auto locate = [&](uint64_t at) {
    const uint64_t address =
        entry->pages ? entry->pages->bus_address(entry->first_byte + offset + at) : iova + at;
    uint8_t* place = hca_.card.locate(address, (access & ~unsigned{IBV_ACCESS_REMOTE_READ}) != 0);
    return std::span(place, std::min(std::min(length, kPage) - at, kPage - address % kPage));
  };
  const std::span first = locate(0);
  if (first.size() == std::min(length, kPage)) return first.data();
  const std::span second = locate(first.size());
  if (second.data() == first.data() + first.size()) return first.data();
  Bytes joined(first.begin(), first.end());
  joined.insert(joined.end(), second.begin(), second.end());
  return copies_.emplace_back(Copy{{first, second}, joined, joined}).current.data();
}

void Keys::settle() {
  for (const Copy& copy : copies_) {
    size_t at = 0;
    for (const std::span<uint8_t> part : copy.parts)
      for (uint8_t& byte : part) {
        if (copy.current[at] != copy.original[at]) byte = copy.current[at];
        ++at;
      }
  }
  copies_.clear();
}

bool Keys::bind(transport::PdId pd, uint32_t qp, const transport::WindowBind& binding) {
  const auto found = mpt_.find(index_of(binding.key));
  if (found == mpt_.end()) return false;
  Entry& window = found->second;
  if (!window.window || window.pd != pd || (window.key ^ binding.key) > 0xff) return false;
  if (window.window == IBV_MW_TYPE_2 && (window.parent || binding.length == 0)) return false;
  if (binding.length == 0) {
    window.parent.reset();
    window.key = binding.key;
    return true;
  }

  const bool changes = (binding.access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  const unsigned needed = IBV_ACCESS_MW_BIND | (changes ? IBV_ACCESS_LOCAL_WRITE : 0);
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

bool Keys::invalidate(transport::PdId pd, uint32_t qp, uint32_t key) {
  Entry* entry = find(pd, key) != nullptr ? &mpt_.at(index_of(key)) : nullptr;
  if (entry == nullptr || !entry->invalidates || (entry->parent && entry->qp != qp)) return false;
  entry->parent.reset();
  entry->length = 0;
  return true;
}

}  // namespace rdmapmd::model::mellanox
