// The memory that all processes of one command share. A command is what one rdmapmd-run starts. It has what
// the kernel would know about a real device: its description and its counters. It is a memfd, so it leaves
// nothing behind.
#pragma once

#include <pthread.h>

#include <atomic>
#include <optional>
#include <string>
#include <vector>

#include "support/non_movable.h"
#include "verbs/capture.h"
#include "verbs/description.h"

namespace rdmapmd::verbs {

// The state of one device. The processes of a command may use different devices.
struct DeviceRecord {
  static constexpr size_t kMaxCounters = 96;
  struct Counter {
    std::array<char, 40> name;
    uint64_t value;
  };

  uint64_t key;  // its device_key(), or 0 if the record is free
  std::optional<Description> description;
  // The sums over all processes, in the order of rdmapmd_xstats_get().
  std::array<Counter, kMaxCounters> counters;
};

// Every member but the mutex starts as zeros. Pages that are never used take no memory.
struct CommandState {
  pthread_mutex_t mutex;  // guards `devices`
  std::array<DeviceRecord, 256> devices;
  // The processes that have opened a device, and have not published their last counts.
  std::atomic<uint32_t> unfinished;
  RecentFrames recent_frames;
};

// Returns the command's state. A process that cannot reach it gets one of its own. Throws Failure.
CommandState& command_state();

// Locks the record of a device, which is created if it is new. It converts to false if the table is full, or
// if a stopped process holds the lock. Throws Failure.
class LockedRecord : NonMovable {
 public:
  explicit LockedRecord(uint64_t key);
  ~LockedRecord();

  explicit operator bool() const { return record_ != nullptr; }
  DeviceRecord* operator->() const { return record_; }

 private:
  pthread_mutex_t& mutex_;
  const bool locked_;
  DeviceRecord* record_ = nullptr;
};

// Creates the state that rdmapmd-run's command inherits. Call it before any other function of this file. A
// nested rdmapmd-run keeps the outer one's state, unless `fresh` is set.
RDMAPMD_SHARED Result<> create_command_state(bool fresh);

struct Totals {
  std::vector<std::pair<std::string, uint64_t>> counters;  // those that are not 0
  uint32_t unfinished;

  // Sums the counters whose names start with `prefix`.
  [[nodiscard]] uint64_t sum(std::string_view prefix) const {
    uint64_t total = 0;
    for (const auto& [name, value] : counters) total += name.starts_with(prefix) ? value : 0;
    return total;
  }
};

// Returns the counters of one device, or summed over all.
RDMAPMD_SHARED Result<Totals> read_totals(std::optional<uint64_t> key);

}  // namespace rdmapmd::verbs
