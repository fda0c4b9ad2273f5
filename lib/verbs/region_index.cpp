#include "verbs/region_index.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <mutex>
#include <shared_mutex>

#include "verbs/native_api.h"

namespace rdmapmd::verbs {
namespace {

struct Regions {
  std::shared_mutex mutex;
  std::map<RegionIndex::Key, RegionIndex::Value> sorted;

  // Visits each region that overlaps [begin, end), until `visit` returns false.
  template <class Visit>
  void for_each_in(uintptr_t begin, uintptr_t end, Visit visit) {
    for (auto next = sorted.begin(); next != sorted.end();) {
      const int bits = next->first.length_bits;
      next = sorted.lower_bound({bits, begin - std::min(begin, uintptr_t{1} << bits)});
      for (; next != sorted.end() && next->first < RegionIndex::Key{bits, end}; ++next)
        if (next->first.start + next->first.region->length > begin &&
            !visit(next->first.region, next->second))
          return;
      next = sorted.lower_bound({bits + 1});
    }
  }
};

std::atomic<uint64_t> latest_generation = 0;

// This is never destroyed, since threads may use it while the process exits. A forked child gets an empty
// one.
Regions* regions = [] {
  pthread_atfork(nullptr, nullptr, [] {
    if (latest_generation.exchange(0) != 0) regions = new Regions;
  });
  return new Regions;
}();

RegionIndex::Key key_of(ibv_mr* region) {
  return {static_cast<int>(std::bit_width(region->length)), reinterpret_cast<uintptr_t>(region->addr),
          region};
}

}  // namespace

RegionIndex::Node RegionIndex::make_node() {
  std::map<Key, Value> one{{Key{}, Value{}}};
  return one.extract(one.begin());
}

void RegionIndex::insert(Node node, ibv_mr* region, rdmapmd_device* device) {
  node.key() = key_of(region);
  node.mapped() = {++latest_generation, device};
  const std::scoped_lock lock(regions->mutex);
  regions->sorted.insert(std::move(node));
}

RegionIndex::Node RegionIndex::extract(ibv_mr* region) {
  if (generation() == 0) return {};
  const std::scoped_lock lock(regions->mutex);
  return regions->sorted.extract(key_of(region));
}

uint64_t RegionIndex::generation() { return latest_generation.load(std::memory_order_acquire); }

bool RegionIndex::overlaps(const void* address, size_t length) {
  if (generation() == 0 || length == 0) return false;
  const auto at = reinterpret_cast<uintptr_t>(address);
  bool found = false;
  const std::shared_lock lock(regions->mutex);
  regions->for_each_in(at, at + length, [&found](ibv_mr*, const Value&) { return !(found = true); });
  return found;
}

void RegionIndex::revoke(const void* address, size_t length, uint64_t up_to) {
  if (generation() == 0) return;
  const auto page = static_cast<uintptr_t>(getpagesize());
  const uintptr_t begin = (reinterpret_cast<uintptr_t>(address) + page - 1) & -page;
  const uintptr_t end = (reinterpret_cast<uintptr_t>(address) + length + page - 1) & -page;
  if (begin >= end) return;
  const int error = errno;
  rdmapmd_device* affected = nullptr;
  const std::shared_lock lock(regions->mutex);
  regions->for_each_in(begin, end, [&](ibv_mr* region, const Value& value) {
    if (value.generation > up_to) return true;
    if (affected != nullptr && affected != value.device) api.quiesce(affected);
    affected = value.device;
    api.revoke_pages(region, reinterpret_cast<void*>(begin), end - begin);
    return true;
  });
  if (affected != nullptr) api.quiesce(affected);
  errno = error;
}

}  // namespace rdmapmd::verbs
