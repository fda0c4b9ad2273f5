// Memory windows. The data path changes them, so each change is fenced by the entry's key.
#include <utility>

#include "transport/regions.h"

namespace rdmapmd::transport {
namespace {

constexpr uint64_t kKeyBits = UINT32_MAX;
constexpr uint64_t kFixedKeyBits = kKeyBits & ~uint64_t{0xff};
constexpr unsigned kChanges = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

}  // namespace

uint32_t RegionTable::add_window(PdId pd, ibv_mw_type type) {
  const uint32_t key = draw_key();
  Entry& window = entries_[slot_of(key)];
  window.region = {.pd = pd};
  window.type = type;
  window.key = kShutWindow | key;
  return key;
}

// One of type 1 is bound again as it is, and shut by a length of 0. One of type 2 is invalidated first.
bool RegionTable::bind(PdId pd, uint32_t qp, const WindowBind& binding) {
  Entry& window = entries_[slot_of(binding.key)];
  uint64_t state = window.key;
  const uint64_t kind = state & ~kKeyBits;
  if (((state ^ binding.key) & kFixedKeyBits) != 0 || (kind != kShutWindow && kind != kOpenWindow))
    return false;
  const bool shuts = binding.length == 0;
  if (window.region.pd != pd || (window.type == IBV_MW_TYPE_2 && (kind == kOpenWindow || shuts)))
    return false;
  if (!window.key.compare_exchange_strong(state, kChangingWindow)) return false;

  const uint8_t* host = shuts ? nullptr : hold_parent(pd, binding);
  if (shuts || host != nullptr) {
    release_parent(window);
    window.region = {.pd = pd,
                     .access = binding.access,
                     .iova = (binding.access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : binding.address,
                     .length = binding.length,
                     .host = reinterpret_cast<uintptr_t>(host)};
    window.parent_key = shuts ? 0 : binding.region_key;
    window.qp = qp;
    state = (shuts ? kShutWindow : kOpenWindow) | binding.key;
  }
  uint64_t unless_suspended = kChangingWindow;
  window.key.compare_exchange_strong(unless_suspended, state);
  return shuts || host != nullptr;
}

bool RegionTable::invalidate(PdId pd, uint32_t qp, uint32_t key) {
  Entry& window = entries_[slot_of(key)];
  uint64_t state = window.key;
  if (state != (kOpenWindow | key) && state != (kShutWindow | key)) return false;
  if (window.region.pd != pd || window.type != IBV_MW_TYPE_2) return false;
  if (state == (kOpenWindow | key) && window.qp != qp) return false;
  if (!window.key.compare_exchange_strong(state, kChangingWindow)) return false;
  release_parent(window);
  state = kChangingWindow;
  window.key.compare_exchange_strong(state, kShutWindow | key);
  return true;
}

uint8_t* RegionTable::through_window(PdId pd, uint32_t qp, uint32_t key, uint64_t iova, uint64_t length,
                                     unsigned access) const {
  const Entry& window = entries_[slot_of(key)];
  if (window.key != (kOpenWindow | key) || (window.type == IBV_MW_TYPE_2 && window.qp != qp)) return nullptr;
  uint8_t* bytes = locate(window.region, pd, iova, length, access);
  // Another group may have bound it meanwhile.
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
  return window.key == (kOpenWindow | key) ? bytes : nullptr;
}

uint8_t* RegionTable::hold_parent(PdId pd, const WindowBind& binding) {
  const unsigned needed =
      IBV_ACCESS_MW_BIND | ((binding.access & kChanges) != 0 ? IBV_ACCESS_LOCAL_WRITE : 0);
  uint8_t* host = translate(pd, binding.region_key, binding.address, binding.length, needed);
  if (host != nullptr) ++entries_[slot_of(binding.region_key)].windows;
  return host;
}

void RegionTable::release_parent(Entry& window) {
  if (const uint32_t key = std::exchange(window.parent_key, 0); key != 0) --entries_[slot_of(key)].windows;
}

}  // namespace rdmapmd::transport
