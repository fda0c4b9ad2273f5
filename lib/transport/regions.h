// The software adapter's memory regions (MRs) and memory windows (MWs).
#pragma once

#include <functional>
#include <vector>

#include "transport/keys.h"

namespace rdmapmd::transport {

// One thread at a time may add and remove entries, while any number of threads translate, bind and
// invalidate.
class RegionTable final : public KeyTable {
 public:
  // Keys are as hard to guess as the output of `random`. `on_unbound` is called when a bind or an invalidate
  // has ended an MW's binding. Throws std::bad_alloc.
  explicit RegionTable(std::function<uint32_t()> random, std::function<void()> on_unbound = [] {});
  ~RegionTable();

  // These add an MR or an MW, and return its key. The table holds config::kMaxRegions. They throw
  // std::bad_alloc.
  uint32_t add(const Region& region);
  uint32_t add_window(PdId pd, ibv_mw_type type);
  // Makes new translations of the key fail. Once the accesses in progress have ended, call restore() or
  // remove().
  void suspend(uint32_t key);
  void restore(uint32_t key, const Region& region);
  void remove(uint32_t key);
  // Makes new translations fail for these virtual addresses of the MR. Any thread may call it. An MR has at
  // most one revoked range, which grows to cover each call's and lasts until restore_range().
  void revoke_range(uint32_t key, uintptr_t begin, uintptr_t end);
  void restore_range(uint32_t key);
  // From now on, translation checks that a payload can be read without a fault. The link copies the payload
  // later, when a fault could no longer fail its WR.
  void probe_sources() { probes_payloads_ = true; }
  [[nodiscard]] bool has_windows(uint32_t key) const { return entries_[slot_of(key)].windows != 0; }

  bool bind(PdId pd, uint32_t qp, const WindowBind& binding) override;
  bool invalidate(PdId pd, uint32_t qp, uint32_t key) override;
  [[nodiscard]] Cause explain(PdId pd, bool is_remote, uint32_t key, uint64_t iova, uint64_t length,
                              unsigned access) const override;

  // What a key of another process's table allows.
  struct RemoteKey {
    // Returns the address in that process, or null. `responder_qp` is set for an rkey.
    [[nodiscard]] uint8_t* translate(PdId pd, std::optional<uint32_t> responder_qp, uint64_t iova,
                                     uint64_t length, unsigned access) const;

    Region region;
    bool is_window;
    std::optional<uint32_t> only_qp;
  };
  // Copies bytes from that process's memory twice, in order, to `to` and to the bytes that follow.
  using ReadTwice = std::function<bool(uintptr_t from, size_t size, void* to)>;

  [[nodiscard]] uintptr_t address() const { return reinterpret_cast<uintptr_t>(entries_); }
  // Looks a key up in the table that has this address() in another process. An MR with a revoked range is not
  // found, nor are its MWs.
  static std::optional<RemoteKey> look_up(uintptr_t table, uint32_t key, const ReadTwice& read);

 private:
  // The kinds of entry beside kRegion.
  static constexpr uint64_t kBoundWindow = uint64_t{2} << 32;
  static constexpr uint64_t kUnboundWindow = uint64_t{3} << 32;
  static constexpr uint64_t kChangingWindow = uint64_t{4} << 32;  // a bind or an invalidate is in progress
  static constexpr uint64_t kPartlyRevokedRegion = uint64_t{5} << 32;
  // The table grows by a block of slots at a time.
  static constexpr uint32_t kBlockSlots = 4096;
  // A key's slot is drawn from at least this many free ones, until the table is nearly full.
  static constexpr uint32_t kSpareSlots = 15 * kBlockSlots;

  // All zeros is the empty range. The beginning is stored inverted, so that growing only raises both fields.
  struct RevokedRange {
    std::atomic<uintptr_t> inverted_begin, end;
  };
  static_assert(kBlockSlots * sizeof(RevokedRange) % (64 << 10) == 0,
                "a block is whole pages, also of 64 KiB");

  // revocation.cpp
  [[nodiscard]] uint8_t* translate_miss(PdId pd, std::optional<uint32_t> responder_qp, uint32_t key,
                                        uint64_t iova, uint64_t length, unsigned access) const override;
  uint8_t* unless_revoked(uint32_t key, uint8_t* bytes, uint64_t length) const;

  void add_block();
  uint32_t allocate_key();
  [[nodiscard]] uint8_t* translate_window(PdId pd, uint32_t qp, uint32_t key, uint64_t iova, uint64_t length,
                                          unsigned access) const;
  // These count an MW as bound to its MR, and undo that. The first returns null if the bind is not allowed.
  uint8_t* attach_to_region(PdId pd, const WindowBind& binding);
  void detach_from_region(Entry& window);

  std::vector<uint32_t> unused_blocks_;  // still read-only, so their entries read as free
  std::vector<uint32_t> free_slots_;     // in the blocks that are in use
  std::function<uint32_t()> random_;
  std::function<void()> on_unbound_;
  RevokedRange* const revoked_;  // indexed by slot, like the entries
};

}  // namespace rdmapmd::transport
