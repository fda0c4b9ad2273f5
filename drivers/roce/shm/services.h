#pragma once

#include <map>

#include "roce/shm/directory.h"

namespace rdmapmd::roce {

// One slot's services of connection management, among those of all the processes behind its device.
class Services {
 public:
  Services(const Directory& directory, uint32_t slot) : directory_(directory), slot_(slot) {}

  Result<> claim(uint64_t service) {
    auto sole = directory_.claim(name_of(service));
    if (!sole && sole.error().code == EADDRINUSE)
      return fail(EADDRINUSE, "port {} is in use", service & UINT16_MAX);
    RDMAPMD_TRY(sole);
    return directory_.hold(name_of(service), slot_).map([&](Descriptor held) {
      own_[service] = {std::move(*sole), std::move(held)};
    });
  }

  void release(uint64_t service) { own_.erase(service); }

  // The last answer is tried first, since a search takes a system call for each slot.
  std::optional<uint32_t> slot_of(uint64_t service) {
    if (directory_.is_held(name_of(service), last_found_)) return last_found_;
    if (!directory_.is_claimed(name_of(service))) return std::nullopt;
    const std::vector<uint8_t> holders = directory_.holders(name_of(service));
    return holders.empty() ? std::nullopt : std::optional(last_found_ = holders.front());
  }

 private:
  static std::string name_of(uint64_t service) { return fmt::format("service/{:x}", service); }

  const Directory& directory_;
  const uint32_t slot_;
  uint32_t last_found_ = slot_;
  std::map<uint64_t, std::pair<Descriptor, Descriptor>> own_;
};

}  // namespace rdmapmd::roce
