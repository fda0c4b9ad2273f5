#pragma once

#include <fmt/format.h>
#include <rte_log.h>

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
    if (!rte_log_can_log(type_, level)) return;
    // On the stack: the data path logs too, and so does a lack of memory.
    std::array<char, 512> line{};
    fmt::format_to_n(line.data(), line.size() - 1, format, std::forward<Args>(args)...);
    rte_log(level, type_, "%s: %s\n", name_, line.data());
  }

 private:
  const char* name_;
  uint32_t type_;
};

}  // namespace rdmapmd
