// XRC domains and target QPs. The card runs the targets, so their handles may be in any groups.
#pragma once

#include "common/mellanox/qp.h"
#include "mlx4/base/queue_pair.h"
#include "mlx4/group.h"

namespace rdmapmd::mlx4 {

class Target;

struct Domain : NonMovable {
  explicit Domain(Adapter& adapter);

  const Number number;
  // A target's context must name a CQ, though nothing completes there.
  const CompletionRing cq;
  std::mutex mutex;
  std::map<uint32_t, std::weak_ptr<Target>> targets;
};

class Xrcd final : public rdmapmd::Xrcd {
 public:
  static Made<rdmapmd::Xrcd> open(mellanox::Device& device, const DomainKey& key);

  Xrcd(mellanox::Device& owner, std::shared_ptr<Domain> opened)
      : rdmapmd::Xrcd(owner), domain(std::move(opened)) {}

  const std::shared_ptr<Domain> domain;
};

// Any thread may use it.
class Target : public std::enable_shared_from_this<Target>, NonMovable {
 public:
  // Goes on with the targets that wait for a neighbour.
  static void resume_all(Adapter& adapter);

  Target(Adapter& adapter, std::shared_ptr<Domain> domain);
  ~Target();

  [[nodiscard]] uint32_t number() const { return card_.ties.number; }
  Result<> modify(const Step& step, bool patient);
  ibv_qp_attr query();

 private:
  // True while it still waits.
  bool resume();
  void reset() noexcept;

  Adapter& adapter_;
  const std::shared_ptr<Domain> domain_;
  std::mutex mutex_;
  Number index_;
  QueuePair card_;
  QpStates states_;
  ibv_qp_attr attributes_{};
};

class TargetQp final : public rdmapmd::TargetQp, Subject {
 public:
  // Without a number it makes the target.
  static Made<rdmapmd::Qp> open(Group& group, const rdmapmd_qp_init& init, std::optional<uint32_t> number);

  TargetQp(Group& owner, const rdmapmd_qp_init& init, std::shared_ptr<Target> target);

  Result<> modify(const ibv_qp_attr& next, int mask) override {
    return target_->modify({next, mask}, cm == nullptr);
  }
  Result<> refresh(ibv_qp_attr& current) override;

 private:
  void on_event(EventType event) override;

  const std::shared_ptr<Target> target_;
  EventRouter::Subscription subscription_;
};

}  // namespace rdmapmd::mlx4
