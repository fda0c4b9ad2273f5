#pragma once

#include <functional>

#include "roce/demux.h"
#include "roce/group_context.h"
#include "roce/link.h"

namespace rdmapmd::roce {

class Srq;

// A poll group of the software adapter. Each poll receives packets, runs timers, and transmits.
class Group final : public rdmapmd::Group {
 public:
  using MakeLink = std::function<std::unique_ptr<Link>(GroupContext&)>;

  Group(Device& owner, GroupNumbers numbers, const MakeLink& make_link);

  void progress() override;
  void flush() override;
  rdmapmd_wait prepare_wait() override;
  void wake() override { link_->wake(); }
  void collect_events() override;
  [[nodiscard]] rdmapmd::Qp* find_qp(uint32_t number) const override;
  std::vector<std::string> neighbours() override { return router().neighbours(); }
  size_t input(std::span<rte_mbuf*> mbufs) override;
  size_t output(std::span<rte_mbuf*> mbufs) override;
  Result<> set_resolver(Resolver resolver) override;
  Result<> set_tap(Tap tap) override;

  Made<rdmapmd::Cq> create_cq(rdmapmd_cq_init& init) override;
  Made<rdmapmd::Srq> create_srq(rdmapmd_srq_init& init) override;
  Made<rdmapmd::Qp> create_qp(rdmapmd_qp_init& init) override;
  Made<rdmapmd::Qp> open_qp(const rdmapmd_qp_init& init, uint32_t number) override;
  Made<rdmapmd::Cm> create_cm(const rdmapmd_cm_init& init) override;

  // The group's QPs, SRQs and CQs use the rest of this interface.
  GroupContext& context() { return context_; }
  Router& router() { return link_->router(); }
  SharedArming* shared_arming() { return link_->shared_arming(); }
  Demux& demux() { return demux_; }
  XrcTargets& xrc_targets() { return xrc_targets_; }
  // Each poll refills the SRQ from its mempool, until the SRQ is destroyed.
  void add_pool_fed(Srq& srq);
  [[nodiscard]] bool has_pool_fed_srqs() const { return !pool_fed_srqs_.empty(); }

 private:
  void check_removal() {
    if (removed_.load(std::memory_order_relaxed) && !failed_) [[unlikely]]
      on_removal();
  }
  void on_removal();
  void transmit(uint32_t batches, Time now);
  [[nodiscard]] bool watches_port_state() const { return is_lead && !context_.medium().properties.all_local; }

  GroupContext context_;
  List<Srq> pool_fed_srqs_;
  const std::unique_ptr<Link> link_;
  GsiQp gsi_qp_;
  XrcTargets xrc_targets_;
  Demux demux_;
  const std::atomic<uint8_t>& removed_;
  // Other groups hand packets to this one while it holds its slot, so this must come after the link.
  Use slot_use_;
  EventSource port_events_;
  bool port_up_;
  bool failed_ = false;
  Time next_port_check_{};
  transport::Batch batch_;
};

}  // namespace rdmapmd::roce
