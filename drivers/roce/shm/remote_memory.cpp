#include "roce/shm/remote_memory.h"

namespace rdmapmd::roce {
namespace {

// The kernel copies each local iovec separately. On x86 that orders their stores. Elsewhere the order comes
// from the barriers between remote iovecs, each of which costs a page-table walk.
#ifdef __x86_64__
constexpr bool kStoresAreOrdered = true;
#else
constexpr bool kStoresAreOrdered = false;
#endif

iovec iovec_of(const void* address, size_t size) { return {const_cast<void*>(address), size}; }
iovec iovec_of(uintptr_t address, size_t size) { return {reinterpret_cast<void*>(address), size}; }

// Gives the last byte of a list an iovec of its own.
void split_last_byte(iovec* list, size_t& count) {
  iovec& last = list[count - 1];
  if (last.iov_len > 1) list[count++] = {static_cast<uint8_t*>(last.iov_base) + --last.iov_len, 1};
}

}  // namespace

bool RemoteMemory::is_reachable(const Inbox::Description& peer) {
  uint64_t cookie = 0;
  const iovec local{&cookie, sizeof cookie}, remote = iovec_of(peer.device_address, sizeof cookie);
  return peer.pid > 0 && process_vm_readv(peer.pid, &local, 1, &remote, 1, 0) == sizeof cookie &&
         cookie == peer.device_cookie;
}

Hazard* RemoteMemory::take_hazard() {
  for (uint32_t index = 0; index < DeviceArea::kHazards; ++index) {
    Hazard& hazard = area_.hazards[index];
    Hazard::State free = hazard.state;
    if (free.holder != 0 || free.revoked != 0) continue;
    for (uint32_t used = area_.hazards_used; used <= index;)
      area_.hazards_used.compare_exchange_weak(used, index + 1);
    if (hazard.state.compare_exchange_strong(free, {own_pid_, (free.serial + 1U) & INT32_MAX, 0}))
      return &hazard;
  }
  return nullptr;
}

RemoteMemory::Transfer::Transfer(RemoteMemory& memory, bool writes)
    : memory_(memory), writes_(writes), hazard_(memory.take_hazard()) {
  if (hazard_ == nullptr) return;
  hazard_->group.store(memory.self_, std::memory_order_relaxed);
  epoch_ = memory.area_.key_epoch;
  add_marker(&hazard_->begun, offsetof(Hazard, begun));
  const auto index = static_cast<uint32_t>(hazard_ - memory.area_.hazards.data());
  local_[local_count_++] = {&guard_byte_, 1};
  remote_[remote_count_++] = iovec_of(memory.peer_.device_address + DeviceArea::guard_offset(index), 1);
}

RemoteMemory::Transfer::~Transfer() {
  if (hazard_ == nullptr) return;
  hazard_->begun.store(0, std::memory_order_release);
  hazard_->ended.store(0, std::memory_order_release);
  for (Hazard::State held = hazard_->state;
       !hazard_->state.compare_exchange_weak(held, {0, held.serial, held.revoked});) {
  }
}

// Both processes map the area. A marker is the hazard's `begun` or `ended`. A write sets it through the
// peer's mapping, and a read through ours.
void RemoteMemory::Transfer::add_marker(const void* own, size_t offset_in_hazard) {
  static constexpr uint8_t kOne = 1;
  const DeviceArea& area = memory_.area_;
  const size_t marker =
      reinterpret_cast<uintptr_t>(hazard_) - reinterpret_cast<uintptr_t>(&area) + offset_in_hazard;
  local_[local_count_++] = iovec_of(writes_ ? &kOne : own, 1);
  remote_[remote_count_++] =
      iovec_of(memory_.peer_.device_address + (writes_ ? marker : offsetof(DeviceArea, one)), 1);
}

const transport::RegionTable::RemoteKey* RemoteMemory::Transfer::find(uint32_t key) {
  const Inbox::Description& peer = memory_.peer_;
  KeyCache::Entry& entry = memory_.keys_.entry_for(key);
  if (entry.peer == peer.id && entry.key == key && entry.epoch == epoch_) return &entry.rights;
  const auto found =
      transport::RegionTable::look_up(peer.key_table, key, [this](uintptr_t from, size_t size, void* to) {
        const iovec local{to, 2 * size};
        const std::array remote{iovec_of(from, size), iovec_of(from, size)};
        const ssize_t moved = process_vm_readv(memory_.peer_.pid, &local, 1, remote.data(), remote.size(), 0);
        if (moved < 0 && errno == EPERM) memory_.usable_ = false;
        return moved == static_cast<ssize_t>(local.iov_len);
      });
  if (!found) return nullptr;
  entry = {peer.id, key, epoch_, *found};
  return &entry.rights;
}

void RemoteMemory::Transfer::add(uint8_t* remote, std::span<const wire::Segment> local) {
  size_t size = 0;
  for (const wire::Segment& segment : local) {
    if (!segment.empty()) local_[local_count_++] = iovec_of(segment.data(), segment.size());
    size += segment.size();
  }
  if (size == 0) return;
  remote_[remote_count_++] = {remote, size};
  split_last_byte(local_.data(), local_count_);
  if (!kStoresAreOrdered) split_last_byte(remote_.data(), remote_count_);
}

std::optional<size_t> RemoteMemory::Transfer::run() {
  constexpr ssize_t kBeforePayload = 2;
  add_marker(&hazard_->ended, offsetof(Hazard, ended));
  const ssize_t moved = (writes_ ? process_vm_writev : process_vm_readv)(
      memory_.peer_.pid, local_.data(), local_count_, remote_.data(), remote_count_, 0);
  if (moved < 0 && errno == EPERM) memory_.usable_ = false;
  return moved < kBeforePayload ? std::nullopt : std::optional(static_cast<size_t>(moved - kBeforePayload));
}

void RemoteMemory::Transfer::count(uint64_t packets, uint64_t bytes) {
  (writes_ ? hazard_->packets_in : hazard_->packets_out).add(packets);
  (writes_ ? hazard_->bytes_in : hazard_->bytes_out).add(bytes);
}

}  // namespace rdmapmd::roce
