#pragma once

#include <sys/uio.h>

#include "roce/shm/device_area.h"
#include "roce/shm/inbox.h"
#include "transport/direct.h"
#include "transport/regions.h"

namespace rdmapmd::roce {

// The keys of other processes that a poll group has used lately. Looking one up costs a system call.
class KeyCache {
 public:
  struct Entry {
    GroupId peer;
    uint32_t key;
    uint64_t epoch;
    transport::RegionTable::RemoteKey rights;
  };

  // Keys are random, so their bits serve as a hash.
  Entry& entry_for(uint32_t key) { return entries_[(key >> 8) % entries_.size()]; }

 private:
  std::array<Entry, 256> entries_{};
};

// A peer's memory, as process_vm_writev(2) and process_vm_readv(2) reach it. DirectTarget describes the
// protocol.
class RemoteMemory : NonMovable {
 public:
  // Whether the kernel allows those calls, and the peer's pid means the same process here.
  static bool is_reachable(const Inbox::Description& peer);

  RemoteMemory(const Inbox::Description& peer, GroupId self, DeviceArea& area, KeyCache& keys)
      : peer_(peer), area_(area), keys_(keys), self_(self) {}

  // False once the kernel has refused a call, as after the peer changed its user id.
  [[nodiscard]] bool is_usable() const { return usable_; }

  // One system call, with the checks before it. It holds a hazard, so what it has checked stays true.
  class Transfer : NonMovable {
   public:
    Transfer(RemoteMemory& memory, bool writes);
    ~Transfer();

    // False if every hazard is taken. Nothing else may then be called.
    explicit operator bool() const { return hazard_ != nullptr; }
    [[nodiscard]] bool was_revoked() const { return hazard_->state.load().revoked != 0; }

    // Returns null if the peer has no such key.
    const transport::RegionTable::RemoteKey* find(uint32_t key);
    // Adds a copy. Its last byte is stored last, because applications poll that.
    void add(uint8_t* remote, std::span<const wire::Segment> local);
    // Returns how many bytes of the copies it moved, or nothing if it did not reach the peer.
    std::optional<size_t> run();
    // Adds to the peer's counters.
    void count(uint64_t packets, uint64_t bytes);

   private:
    using DirectPath = transport::DirectPath;
    static constexpr size_t kMarkers = 3;

    void add_marker(const void* own, size_t offset_in_hazard);

    RemoteMemory& memory_;
    const bool writes_;
    Hazard* hazard_ = nullptr;
    uint64_t epoch_ = 0;
    uint8_t guard_byte_ = 0;
    size_t local_count_ = 0, remote_count_ = 0;
    std::array<iovec, kMarkers + DirectPath::kMaxSegments + DirectPath::kMaxRequests> local_;
    std::array<iovec, kMarkers + 2 * DirectPath::kMaxRequests> remote_;
  };

 private:
  Hazard* take_hazard();

  const Inbox::Description& peer_;
  DeviceArea& area_;
  KeyCache& keys_;
  const GroupId self_;
  const pid_t own_pid_ = getpid();
  bool usable_ = true;
};

}  // namespace rdmapmd::roce
