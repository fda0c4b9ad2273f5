// XRC domains and target QPs. The HCA runs a target QP by itself, so any poll group may have a handle to it.
#pragma once

#include "common/mellanox/qp.h"

namespace rdmapmd::mellanox {

// An XRC domain in the HCA. All the Xrcd handles that open the same inode share it.
struct XrcDomain : NonMovable {
  explicit XrcDomain(Adapter& adapter) : hw(adapter.make_xrc_domain()) {}

  const std::unique_ptr<HwXrcDomain> hw;
  std::mutex mutex;
  std::map<uint32_t, std::weak_ptr<XrcTarget>> targets;  // by QPN
};

class Xrcd final : public rdmapmd::Xrcd {
 public:
  static Made<rdmapmd::Xrcd> open(Device& device, const XrcdKey& key);

  Xrcd(Device& owner, std::shared_ptr<XrcDomain> opened) : rdmapmd::Xrcd(owner), domain(std::move(opened)) {}

  const std::shared_ptr<XrcDomain> domain;
};

// An XRC target QP (IBV_QPT_XRC_RECV). It exists while it has a handle. Any thread may use it.
class XrcTarget : public std::enable_shared_from_this<XrcTarget>, NonMovable {
 public:
  // Retries the transitions of all the target QPs that wait for a next hop's MAC address.
  static void resume_all(Device& device);

  XrcTarget(Device& device, std::shared_ptr<XrcDomain> domain);
  ~XrcTarget();

  [[nodiscard]] uint32_t number() const { return hw_->number(); }
  Result<> modify(const QpModify& change, bool may_block);
  ibv_qp_attr query();

 private:
  // Returns true if the QP still waits for its next hop.
  bool resume();
  void reset() noexcept;

  Device& device_;
  const std::shared_ptr<XrcDomain> domain_;
  std::mutex mutex_;
  const std::unique_ptr<HwQp> hw_;
  QpStateMachine state_machine_;
  ibv_qp_attr attributes_{};
};

// One poll group's handle to a target QP, from creating or opening it. Each handle gets the QP's events.
class XrcTargetHandle final : public rdmapmd::TargetQp, HwEventHandler {
 public:
  // Opens the target QP with this QPN, or creates one if there is no `number`.
  static Made<rdmapmd::Qp> open(Group& group, const rdmapmd_qp_init& init, std::optional<uint32_t> number);

  XrcTargetHandle(Group& owner, const rdmapmd_qp_init& init, std::shared_ptr<XrcTarget> target);

  Result<> modify(const ibv_qp_attr& next, int mask) override {
    return target_->modify({next, mask}, cm == nullptr);
  }
  Result<> refresh(ibv_qp_attr& current) override;

 private:
  void on_event(HwEvent event) override;

  const std::shared_ptr<XrcTarget> target_;
  EventRouter::Subscription subscription_;
};

}  // namespace rdmapmd::mellanox
