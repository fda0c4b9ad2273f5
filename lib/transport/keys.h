// Memory keys as the transport uses them: from an lkey or rkey and an address to bytes.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>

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
struct WindowBind {
  uint32_t key;  // the window's, with a new low byte
  uint32_t region_key;
  unsigned access;
  uint64_t address;
  uint64_t length;
};

// Translates keys, from any number of threads. The usual case, a whole region, is one inlined load from an
// array that the key indexes. A derived class fills that array, and resolves the keys that miss in it.
//
// The array lies in reserved address space, so it grows without moving. An entry takes memory only once it
// has been used.
class KeyTable : NonMovable {
 public:
  // These return false, and change nothing, if they are not allowed.
  virtual bool bind(PdId pd, uint32_t qp, const WindowBind& binding) = 0;
  virtual bool invalidate(PdId pd, uint32_t qp, uint32_t key) = 0;

  // Null unless the key is a region's, and allows `access` to all of the range.
  [[nodiscard]] uint8_t* translate(PdId pd, uint32_t key, uint64_t iova, uint64_t length,
                                   unsigned access) const {
    uint8_t* bytes = in_whole_region(pd, key, iova, length, access);
    return bytes != nullptr ? bytes : translate_miss(pd, std::nullopt, key, iova, length, access);
  }

  // The same for a peer of `qp`, which may use a window too.
  [[nodiscard]] uint8_t* translate_remote(PdId pd, uint32_t qp, uint32_t key, uint64_t iova, uint64_t length,
                                          unsigned access) const {
    uint8_t* bytes = in_whole_region(pd, key, iova, length, access);
    return bytes != nullptr ? bytes : translate_miss(pd, qp, key, iova, length, access);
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
             std::span<const uint8_t>* segments) const;

 protected:
  // What an entry is, above its key. A derived class may have other kinds, which miss.
  static constexpr uint64_t kRegion = uint64_t{1} << 32;

  // The low byte of a key is left out of the slot: verbs lets the owner of a memory window choose it.
  static constexpr unsigned kSlotShift = 8;
  static constexpr uint32_t kSlotMask = config::kMaxRegions - 1;

  struct alignas(kCacheLine) Entry {
    std::atomic<uint64_t> key;  // 0 if it is free
    Region region;
    std::atomic<uint32_t> windows;  // that are open onto a region
    // Of a window.
    uint32_t parent_key;  // 0 unless it is open
    uint32_t qp;          // the only one that may use or invalidate one of type 2
    ibv_mw_type type;
  };

  // Throws std::bad_alloc.
  KeyTable();
  ~KeyTable();

  // `peer_of` is the QP of a remote access, which may use a window.
  [[nodiscard]] virtual uint8_t* translate_miss(PdId pd, std::optional<uint32_t> peer_of, uint32_t key,
                                                uint64_t iova, uint64_t length, unsigned access) const = 0;

  static uint32_t slot_of(uint32_t key) { return (key >> kSlotShift) & kSlotMask; }
  static uint8_t* locate(const Region& region, PdId pd, uint64_t iova, uint64_t length, unsigned access) {
    const uint64_t offset = iova - region.iova;
    if (region.pd != pd || (region.access & access) != access) return nullptr;
    if (offset > region.length || length > region.length - offset) return nullptr;
    return reinterpret_cast<uint8_t*>(region.host + offset);
  }

  uint8_t* unless_unreadable(uint8_t* bytes, uint64_t length, unsigned access) const {
    const bool reads = access == 0 || access == IBV_ACCESS_REMOTE_READ;
    return reads && probes_.load(std::memory_order_relaxed) ? probe(bytes, length) : bytes;
  }

  Entry* const entries_;  // read-only, and so all free, until a derived class makes a part writable
  std::atomic<bool> probes_ = false;

 private:
  [[nodiscard]] uint8_t* in_whole_region(PdId pd, uint32_t key, uint64_t iova, uint64_t length,
                                         unsigned access) const {
    const Entry& entry = entries_[slot_of(key)];
    if (entry.key.load(std::memory_order_acquire) != (kRegion | key)) return nullptr;
    return unless_unreadable(locate(entry.region, pd, iova, length, access), length, access);
  }

  bool scatter_parts(PdId pd, const ibv_sge* sge, uint32_t offset, const uint8_t* from, uint32_t size) const;
  [[gnu::pure]] static uint8_t* probe(uint8_t* bytes, uint64_t length) noexcept;
};

// A zeroed, read-only array that takes no memory. Throws std::bad_alloc.
void* reserve_zeros(size_t bytes);

}  // namespace rdmapmd::transport
