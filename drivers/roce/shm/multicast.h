#pragma once

#include <map>
#include <vector>

#include "rdmapmd_config.h"
#include "roce/shm/binding_table.h"
#include "transport/context.h"

namespace rdmapmd::roce {

// Which poll groups of a shared-memory device have joined each multicast group. Every call throws Failure.
class MulticastMembers {
 public:
  explicit MulticastMembers(BindingTable& table) : table_(table) {}

  void join(const wire::Address& address) {
    cached_.erase(address);
    joined_.emplace(address, table_.add({service_of(address), address}));
  }
  void leave(const wire::Address& address) {
    cached_.erase(address);
    joined_.erase(address);
  }

  // Checking which members are alive takes system calls, so the result is cached briefly.
  const std::vector<uint32_t>& slots_of(const wire::Address& address, transport::Time now) {
    if (cached_.size() > config::kMaxMulticastGroups) cached_.clear();
    Cached& cached = cached_[address];
    if (now < cached.expiry) return cached.slots;
    cached.slots.clear();
    table_.search(
        service_of(address), [&](const BindingTable::Entry& each) { return each.binding.ip == address; },
        [&](const BindingTable::Entry& each) {
          cached.slots.push_back(each.slot);
          return false;
        });
    cached.expiry = now + std::chrono::milliseconds(5);
    return cached.slots;
  }

 private:
  struct Cached {
    std::vector<uint32_t> slots;
    transport::Time expiry{};
  };

  // No port space has this service ID.
  static uint64_t service_of(const wire::Address& address) {
    return uint64_t{1} << 63 | uint64_t{address.bytes[14]} << 8 | address.bytes[15];
  }

  BindingTable& table_;
  std::map<wire::Address, cm::Claim> joined_;
  std::map<wire::Address, Cached> cached_;
};

}  // namespace rdmapmd::roce
