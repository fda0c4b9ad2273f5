// Memory translation and protection: from an lkey or rkey and an IOVA to bytes in this process.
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
#include "transport/failure.h"

namespace rdmapmd::transport {

// Identifies a protection domain. An id is never reused.
using PdId = uint64_t;

// The range and access rights of a memory region (MR) or of a bound memory window (MW).
struct Region {
  PdId pd;
  unsigned access;  // IBV_ACCESS_*
  uint64_t iova;
  uint64_t length;
  uintptr_t host;  // the virtual address of `iova` in this process
};

// The arguments of a bind WR, which binds an MW to a range of an MR.
struct WindowBind {
  uint32_t key;         // the MW's rkey, with its new low byte
  uint32_t region_key;  // the MR's lkey
  unsigned access;
  uint64_t address;
  uint64_t length;
};

// Translates and checks keys, as an HCA does with its MPT, for any number of threads. The usual case is an MR
// with no revoked range, and takes one inlined load from an array that the key indexes. A derived class fills
// that array, and translates the keys that miss in it.
//
// The array lies in reserved address space, so it grows without moving. An entry takes memory only once it
// has been used.
class KeyTable : NonMovable {
 public:
  // These bind an MW and invalidate an rkey on behalf of `qp`. Each returns false, and changes nothing, if
  // the operation is not allowed.
  virtual bool bind(PdId pd, uint32_t qp, const WindowBind& binding) = 0;
  virtual bool invalidate(PdId pd, uint32_t qp, uint32_t key) = 0;

  // Translates an lkey. Returns null unless the key is an MR's and allows `access` to the whole range.
  [[nodiscard]] uint8_t* translate(PdId pd, uint32_t key, uint64_t iova, uint64_t length,
                                   unsigned access) const {
    uint8_t* bytes = translate_hit(pd, key, iova, length, access);
    return bytes != nullptr ? bytes : translate_miss(pd, std::nullopt, key, iova, length, access);
  }

  // Translates an rkey in a request that `qp` received. The key may also be an MW's.
  [[nodiscard]] uint8_t* translate_remote(PdId pd, uint32_t qp, uint32_t key, uint64_t iova, uint64_t length,
                                          unsigned access) const {
    uint8_t* bytes = translate_hit(pd, key, iova, length, access);
    return bytes != nullptr ? bytes : translate_miss(pd, qp, key, iova, length, access);
  }

  // True if the key is an MR's, and allows `access` to all of that MR.
  [[nodiscard]] bool allows_whole_region(PdId pd, uint32_t key, unsigned access) const;

  // The fast path of for_each_segment(). Returns null unless the whole range lies in the first SGE and passes
  // the inlined check.
  [[nodiscard]] uint8_t* in_first_sge(PdId pd, const ibv_sge* sge, uint32_t offset, uint32_t size,
                                      unsigned access) const {
    if (size == 0 || uint64_t{offset} + size > sge->length) return nullptr;
    return translate_hit(pd, sge->lkey, sge->addr + offset, size, access);
  }

  // Calls `take` with each contiguous segment of bytes [offset, offset + size) of an SGE list, which must be
  // long enough. Stops and returns false at the first SGE whose lkey does not allow `access`.
  template <class Take>
  bool for_each_segment(PdId pd, const ibv_sge* sge, uint32_t offset, uint32_t size, unsigned access,
                        Take take) const {
    for (; size != 0; ++sge) {
      if (offset >= sge->length) {
        offset -= sge->length;
        continue;
      }
      const uint32_t segment = std::min(size, sge->length - offset);
      uint8_t* bytes = translate(pd, sge->lkey, sge->addr + offset, segment, access);
      if (bytes == nullptr) return false;
      take(std::span(bytes, segment));
      size -= segment;
      offset = 0;
    }
    return true;
  }

  // Copies a payload to `offset` in an SGE list. Returns false on a bad lkey or a memory fault.
  [[gnu::always_inline]] bool scatter(PdId pd, const ibv_sge* sge, uint32_t offset, const uint8_t* from,
                                      uint32_t size) const {
    uint8_t* to = in_first_sge(pd, sge, offset, size, IBV_ACCESS_LOCAL_WRITE);
    if (to == nullptr) [[unlikely]]
      return scatter_to_sges(pd, sge, offset, from, size);
    return without_fault([=] { fallible_copy(to, from, size); });
  }

  // Lists the segments of a range of an SGE list in `segments`. Returns their number, or -1 on a bad lkey.
  int gather(PdId pd, const ibv_sge* sge, uint32_t offset, uint32_t size,
             std::span<const uint8_t>* segments) const;

  // Says why a translation has failed.
  [[nodiscard]] virtual Cause explain(PdId /*pd*/, bool /*is_remote*/, uint32_t /*key*/, uint64_t /*iova*/,
                                      uint64_t /*length*/, unsigned /*access*/) const {
    return Cause::unknown_key;
  }
  // Returns the first SGE of a list of `length` bytes that does not allow `access`, or else the list's first.
  const ibv_sge& first_bad_sge(PdId pd, const ibv_sge* sges, uint64_t length, unsigned access) const;

 protected:
  // The high half of Entry::key is the kind of the entry. A derived class may add kinds, which miss.
  static constexpr uint64_t kRegion = uint64_t{1} << 32;

  // A key's low byte is not part of its index in the array, because verbs lets the owner of an MW choose it.
  static constexpr unsigned kSlotShift = 8;
  static constexpr uint32_t kSlotMask = config::kMaxRegions - 1;

  struct alignas(kCacheLine) Entry {
    std::atomic<uint64_t> key;  // the kind and the key, or 0 in a free entry
    Region region;
    std::atomic<uint32_t> windows;  // the number of MWs that are bound to this MR

    // These are for an MW.
    uint32_t parent_key;  // the MR's key, or 0 while the MW is unbound
    uint32_t qp;          // the only QP that may use or invalidate a type 2 MW
    ibv_mw_type type;
  };

  // Throws std::bad_alloc.
  KeyTable();
  ~KeyTable();

  // Translates a key that missed in the array. `responder_qp` is set for a remote access, which may use an
  // MW.
  [[nodiscard]] virtual uint8_t* translate_miss(PdId pd, std::optional<uint32_t> responder_qp, uint32_t key,
                                                uint64_t iova, uint64_t length, unsigned access) const = 0;

  static uint32_t slot_of(uint32_t key) { return (key >> kSlotShift) & kSlotMask; }
  // Checks the PD, the access rights and the bounds. Returns null if any check fails.
  static uint8_t* check_access(const Region& region, PdId pd, uint64_t iova, uint64_t length,
                               unsigned access) {
    const uint64_t offset = iova - region.iova;
    if (region.pd != pd || (region.access & access) != access) return nullptr;
    if (offset > region.length || length > region.length - offset) return nullptr;
    return reinterpret_cast<uint8_t*>(region.host + offset);
  }

  // Returns `bytes`, or null if probing is on and a payload that is about to be read would fault.
  uint8_t* if_readable(uint8_t* bytes, uint64_t length, unsigned access) const {
    const bool reads = access == 0 || access == IBV_ACCESS_REMOTE_READ;
    return reads && probes_payloads_.load(std::memory_order_relaxed) ? probe(bytes, length) : bytes;
  }

  // Read-only, and so all free, until a derived class makes a block of it writable.
  Entry* const entries_;
  std::atomic<bool> probes_payloads_ = false;

 private:
  [[nodiscard]] uint8_t* translate_hit(PdId pd, uint32_t key, uint64_t iova, uint64_t length,
                                       unsigned access) const {
    const Entry& entry = entries_[slot_of(key)];
    if (entry.key.load(std::memory_order_acquire) != (kRegion | key)) return nullptr;
    return if_readable(check_access(entry.region, pd, iova, length, access), length, access);
  }

  bool scatter_to_sges(PdId pd, const ibv_sge* sge, uint32_t offset, const uint8_t* from,
                       uint32_t size) const;
  [[gnu::pure]] static uint8_t* probe(uint8_t* bytes, uint64_t length) noexcept;
};

// Applications poll the last byte of an RDMA write, so it is stored last. memcpy() alone may store it first.
// They also poll a flag that a later write sets, so the fence keeps the whole packet behind earlier ones.
RDMAPMD_MAY_FAULT inline void write_in_order(uint8_t* to, const uint8_t* from, uint32_t size) {
  std::atomic_thread_fence(std::memory_order_release);
  std::memcpy(to, from, size - 1);
  __atomic_store_n(&to[size - 1], from[size - 1], __ATOMIC_RELEASE);
}

// Maps a zeroed, read-only array that takes no memory. Throws std::bad_alloc.
void* reserve_zeros(size_t bytes);

}  // namespace rdmapmd::transport
