#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include "support/storage.h"

namespace rdmapmd {

// A statistics counter. One thread writes it and any thread reads it, so it needs no locked instruction.
class Counter {
 public:
  void add(uint64_t amount = 1) { value_.store(value() + amount, std::memory_order_relaxed); }
  [[nodiscard]] uint64_t value() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<uint64_t> value_{0};
};

// An array of counters, indexed by the enum `Name`, whose last enumerator is `count`.
template <class Name>
class alignas(kCacheLine) Counters {
 public:
  static constexpr auto kCount = static_cast<size_t>(Name::count);

  void add(Name name, uint64_t amount = 1) { counters_[static_cast<size_t>(name)].add(amount); }
  uint64_t operator[](Name name) const { return counters_[static_cast<size_t>(name)].value(); }

 private:
  std::array<Counter, kCount> counters_;
};

}  // namespace rdmapmd
