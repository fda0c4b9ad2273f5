// Protection domains and regions.
#pragma once

#include "rdmadev/driver.h"
#include "roce/activity.h"
#include "transport/regions.h"

namespace rdmapmd::roce {

// A device's keys, which all of its groups read.
class Keys {
 public:
  // The PD and key that mempool-fed SRQs use. No QP is in that PD, and the key has no remote rights.
  static constexpr transport::PdId kPoolPd = 1;
  static constexpr uint32_t kMaxRegions = config::kMaxRegions - 1;

  static Result<> check_kernel();
  Keys(std::pmr::memory_resource& memory, uint32_t groups);

  [[nodiscard]] const transport::RegionTable& table() const { return table_; }
  [[nodiscard]] uint32_t pool_key() const { return pool_key_; }
  Activity& activity(uint32_t group) { return activity_[group]; }

  transport::PdId new_pd();
  uint32_t add(const transport::Region& region);
  // Returns when no group can be using the key.
  void remove(uint32_t key);

 private:
  transport::RegionTable table_;
  std::vector<Activity> activity_;
  uint32_t pool_key_;
  transport::PdId last_pd_ = kPoolPd;
};

class Pd final : public rdmapmd::Pd {
 public:
  Pd(rdmapmd::Device& owner, Keys& keys) : rdmapmd::Pd(owner), id(keys.new_pd()), keys_(keys) {}

  Made<rdmapmd::Mr> register_memory(void* address, size_t length, unsigned access) override;

  const transport::PdId id;

 private:
  Keys& keys_;
};

}  // namespace rdmapmd::roce
