#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "cm/agent.h"

namespace rdmapmd {

// Which of a device's poll groups has which service of connection management.
class ServiceTable {
 public:
  Result<> claim(uint64_t service, uint32_t slot) {
    const std::scoped_lock lock(mutex_);
    if (slots_.emplace(service, slot).second) return {};
    return fail(EADDRINUSE, "port {} is in use", service & UINT16_MAX);
  }

  void release(uint64_t service) {
    const std::scoped_lock lock(mutex_);
    slots_.erase(service);
  }

  // The group that a message names, which may not exist.
  std::optional<uint32_t> slot_for(const cm::Mad& mad) {
    const auto [id, service] = cm::Recipient::of(mad);
    if (id != 0) return id >> cm::Ledger::kSlotShift;
    const std::scoped_lock lock(mutex_);
    const auto found = slots_.find(service);
    return found == slots_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  std::mutex mutex_;
  std::map<uint64_t, uint32_t> slots_;
};

}  // namespace rdmapmd
