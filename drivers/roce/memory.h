// The software adapter's PDs, MRs, MWs and AHs.
#pragma once

#include "rdmadev/driver.h"
#include "roce/activity.h"
#include "roce/extbuf_refs.h"
#include "roce/medium.h"
#include "transport/regions.h"

namespace rdmapmd::roce {

// A device's lkeys and rkeys, which all of its groups read without a lock, and the means to revoke one
// safely.
class Keys {
 public:
  // Mempool-fed SRQs use this PD and pool_key(). No QP is in this PD, and the key allows no remote access.
  static constexpr transport::PdId kPoolPd = 1;
  static constexpr uint32_t kMaxWindows = 1U << 14;
  static constexpr uint32_t kMaxRegions = config::kMaxRegions - kMaxWindows - 1;

  // Fails unless membarrier(2) is available.
  static Result<> check_kernel();
  explicit Keys(Medium& medium);

  transport::RegionTable& table() { return table_; }
  [[nodiscard]] uint32_t pool_key() const { return pool_key_; }
  Activity& activity(uint32_t group) { return activity_[group]; }

  ExtbufRefs& extbuf_refs(uint32_t group) { return extbuf_refs_[group]; }
  [[nodiscard]] bool is_referenced_by_port(const Registration& registration) const;
  transport::PdId new_pd();
  // Waits until each group's current call, and each peer's direct transfer, has ended. Later calls and
  // transfers see all that this thread has written.
  void wait_for_groups(Activity::Deadline deadline = Activity::Deadline::max()) const;
  // Makes the key invalid, and waits until no group can still be using it.
  void suspend(uint32_t key);

 private:
  Medium& medium_;
  transport::RegionTable table_;
  std::vector<Activity> activity_;
  std::vector<ExtbufRefs> extbuf_refs_;
  uint32_t pool_key_;
  transport::PdId last_pd_ = kPoolPd;
};

class Pd final : public rdmapmd::Pd {
 public:
  Pd(rdmapmd::Device& owner, Keys& keys, const Medium& medium)
      : rdmapmd::Pd(owner), id(keys.new_pd()), keys_(keys), medium_(medium) {}

  Made<rdmapmd::Mr> register_memory(const Registration& registration) override;
  Made<rdmapmd::Mw> alloc_window(ibv_mw_type type) override;
  Made<rdmapmd::Ah> create_address_handle(const ibv_ah_attr& attributes) override;

  const transport::PdId id;

 private:
  Keys& keys_;
  const Medium& medium_;
};

class Ah final : public rdmapmd::Ah {
 public:
  Ah(Pd& owner, const transport::Destination& to) : rdmapmd::Ah(owner), pd_id(owner.id), destination(to) {}

  const transport::PdId pd_id;
  const transport::Destination destination;
};

}  // namespace rdmapmd::roce
