#pragma once

#include <fmt/format.h>
#include <rte_log.h>

#include <array>
#include <atomic>
#include <chrono>

#include "support/cancellation.h"

namespace rdmapmd {

// A DPDK log type, which EAL's --log-level controls by name.
class Log {
 public:
  explicit Log(const char* name) noexcept
      : name_(name),
        type_(static_cast<uint32_t>(rte_log_register_type_and_pick_level(name, RTE_LOG_NOTICE))) {}

  // Format strings are checked at compile time, and nothing is allocated.
  template <class... Args>
  // NOLINTNEXTLINE(bugprone-exception-escape)
  void operator()(uint32_t level, fmt::format_string<Args...> format, Args&&... args) const noexcept {
    if (!rte_log_can_log(type_, level) || (level == RTE_LOG_WARNING && !may_warn())) return;
    // The line is on the stack, because the data path logs too, and so does a failed allocation.
    std::array<char, 512> line{};
    fmt::format_to_n(line.data(), line.size() - 1, format, std::forward<Args>(args)...);
    const NoCancellation uncancellable;  // writing is a cancellation point
    rte_log(level, type_, "%s: %s\n", name_, line.data());
  }

 private:
  // Limits the rate of warnings. Remote peers can cause them, and must not be able to fill a disk.
  bool may_warn() const noexcept {
    constexpr uint32_t kMaxPerMinute = 20;
    const auto minute = std::chrono::steady_clock::now().time_since_epoch() / std::chrono::minutes(1);
    if (minute_.exchange(minute) != minute) warnings_ = 0;
    const uint64_t earlier = warnings_++;
    if (earlier == kMaxPerMinute)
      rte_log(RTE_LOG_WARNING, type_, "%s: this minute's other warnings are left out\n", name_);
    return earlier < kMaxPerMinute;
  }

  const char* name_;
  uint32_t type_;
  mutable std::atomic<int64_t> minute_ = 0;
  mutable std::atomic<uint64_t> warnings_ = 0;
};

}  // namespace rdmapmd
