#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <ranges>

#include "cm/agent.h"

namespace rdmapmd {

// A device's RDMA CM bindings, by service ID (port space and port), each with the poll group that holds it.
// It detects conflicting binds, and steers a received MAD to its group. Any thread may use it.
class ServiceTable {
 public:
  // One poll group's view of the table.
  class Client final : public cm::PortSpace {
   public:
    Client(ServiceTable& table, uint32_t slot) : table_(table), slot_(slot) {}

    Result<cm::Claim> claim(const cm::Binding& binding, const cm::Binding* old) override {
      return table_.claim(binding, old, slot_);
    }

   private:
    ServiceTable& table_;
    uint32_t slot_;
  };

  // Implements cm::PortSpace::claim() for the group in `slot`.
  Result<cm::Claim> claim(const cm::Binding& binding, const cm::Binding* old, uint32_t slot) {
    std::unique_lock lock(mutex_);
    if (binding.needs_check(old))
      for (const auto& [key, count] : entries_of(binding.service))
        if (old == nullptr || key != Key{*old, slot} || count > 1)
          RDMAPMD_TRY(binding.check_conflict(key.first));
    const auto entry = entries_.try_emplace({binding, slot}).first;
    ++entry->second;
    lock.unlock();
    return cm::Claim(this, [this, entry](const void*) {
      const std::scoped_lock releasing(mutex_);
      if (--entry->second == 0) entries_.erase(entry);
    });
  }

  // The slot of the group that a MAD is for. A communication ID comes from the wire, so the slot may be
  // empty.
  std::optional<uint32_t> slot_for(const cm::Recipient& recipient) {
    if (recipient.id != 0) return recipient.id >> cm::IdTable::kSlotShift;
    const std::scoped_lock lock(mutex_);
    const Key* best = nullptr;
    for (const auto& [key, count] : entries_of(recipient.service))
      if (key.first.matches(recipient.ip, recipient.scope) &&
          (best == nullptr || key.first.use > best->first.use))
        best = &key;
    return best != nullptr ? std::optional(best->second) : std::nullopt;
  }

 private:
  using Key = std::pair<cm::Binding, uint32_t>;  // a binding and its group's slot
  using Entries = std::map<Key, uint32_t>;       // the number of endpoints with each key

  std::ranges::subrange<Entries::iterator> entries_of(uint64_t service) {
    return {entries_.lower_bound({{service}, 0}), entries_.lower_bound({{service + 1}, 0})};
  }

  std::mutex mutex_;
  Entries entries_;
};

}  // namespace rdmapmd
