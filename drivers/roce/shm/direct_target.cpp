#include "roce/shm/direct_target.h"

#include <sys/mman.h>

#include <csignal>
#include <fstream>

#include "roce/shm/wake_socket.h"
#include "support/directory.h"

namespace rdmapmd::roce {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

// A running peer's transfer takes less than this.
constexpr auto kUsualTransfer = 400us;

bool is_held_as(const Hazard& hazard, Hazard::State held) {
  const Hazard::State now = hazard.state;
  return now.holder == held.holder && now.serial == held.serial;
}

bool has_died(pid_t pid) { return pid <= 0 || (kill(pid, 0) != 0 && errno == ESRCH); }

// True if no thread of the process can be in a system call: each is stopped, or is a zombie.
bool is_stopped(pid_t pid) {
  const std::vector<std::string> threads = names_in(fmt::format("/proc/{}/task", pid));
  for (const std::string& thread : threads) {
    std::string status;
    std::getline(std::ifstream(fmt::format("/proc/{}/task/{}/stat", pid, thread)), status, '\0');
    const size_t name_end = status.rfind(") ");
    if (name_end == std::string::npos || status.find_first_of("TtZX", name_end) != name_end + 2) return false;
  }
  return !threads.empty();
}

}  // namespace

void DirectTarget::on_keys_revoked(Deadline deadline) {
  if (fork_generation_ != fork_generation()) return;
  ++area_.key_epoch;
  wait_for_transfers(deadline);
}

void DirectTarget::wait_for_transfers(Deadline deadline) {
  if (fork_generation_ != fork_generation()) return;
  for (uint32_t index = 0; const Hazard& hazard : hazards_in_use()) {
    const Hazard::State held = hazard.state;
    if (held.holder != 0 && (harmless_ >> index & 1) == 0) {
      for (const auto limit = steady_clock::now() + kUsualTransfer;
           is_held_as(hazard, held) && steady_clock::now() < limit;)
        std::this_thread::yield();
      if (is_held_as(hazard, held)) revoke(index, held, deadline);
    }
    ++index;
  }
  restore_hazards();
}

bool DirectTarget::protect_guard(uint32_t index, int rights) const {
  return mprotect(reinterpret_cast<uint8_t*>(&area_) + DeviceArea::guard_offset(index),
                  static_cast<size_t>(getpagesize()), rights) == 0;
}

// A call that faults, or whose thread is ended by exec, never sets `ended`.
bool DirectTarget::has_left_call(const Hazard& hazard, pid_t holder) const {
  bool has_left = false;
  try_quietly([&] {
    has_left = !Directory::is_claimed(WakeSocket::name_of(directory_, hazard.group)) || is_stopped(holder);
  });
  return has_left;
}

void DirectTarget::revoke(uint32_t index, Hazard::State held, Deadline deadline) {
  const std::scoped_lock lock(mutex_);
  Hazard& hazard = area_.hazards[index];
  Hazard::State seen = held;
  hazard.state.compare_exchange_strong(seen, {held.holder, held.serial, 1});
  if (!is_held_as(hazard, held)) {
    protected_ |= uint64_t{hazard.state.load().revoked} << index;
    return;
  }
  protected_ |= uint64_t{1} << index;
  const bool is_protected = protect_guard(index, PROT_NONE);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  while (is_held_as(hazard, held) && !has_died(held.holder)) {
    if (is_protected && (hazard.begun == 0 || hazard.ended != 0)) break;
    if (is_protected && deadline == Deadline::max() && has_left_call(hazard, held.holder)) break;
    if (steady_clock::now() > deadline) return;
    std::this_thread::sleep_for(50us);
  }
  harmless_ |= uint64_t{1} << index;
}

void DirectTarget::restore_hazards() {
  if (protected_ == 0) return;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  for (uint32_t index = 0; lock && index < DeviceArea::kHazards; ++index) {
    const uint64_t bit = uint64_t{1} << index;
    Hazard& hazard = area_.hazards[index];
    const Hazard::State state = hazard.state;
    if ((protected_ & bit) == 0 || !has_died(state.holder) || !protect_guard(index, PROT_READ | PROT_WRITE))
      continue;
    protected_ &= ~bit;
    harmless_ &= ~bit;
    hazard.begun = hazard.ended = 0;
    hazard.state = {0, state.serial, 0};
  }
}

void DirectTarget::count(Counters<LinkStat>& stats) const {
  for (const Hazard& hazard : hazards_in_use()) {
    stats.add(LinkStat::rx_frames, hazard.packets_in.value());
    stats.add(LinkStat::rx_bytes, hazard.bytes_in.value());
    stats.add(LinkStat::tx_frames, hazard.packets_out.value());
    stats.add(LinkStat::tx_bytes, hazard.bytes_out.value());
  }
}

}  // namespace rdmapmd::roce
