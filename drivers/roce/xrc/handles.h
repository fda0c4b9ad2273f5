// The application's handles of XRC domains and XRC target QPs. Each is a reference to an entry of the
// XrcTable.
#pragma once

#include "roce/xrc/table.h"

namespace rdmapmd::roce {

class Group;

class Xrcd final : public rdmapmd::Xrcd {
 public:
  Xrcd(rdmapmd::Device& owner, XrcTable& own_table, const XrcTable::Domain& opened)
      : rdmapmd::Xrcd(owner), table(own_table), domain(opened) {}
  ~Xrcd() override { table.close(domain); }

  XrcTable& table;
  const XrcTable::Domain domain;
};

class TargetQp final : public rdmapmd::TargetQp, public rdmapmd::ListNode<TargetQp> {
 public:
  // Opens the target QP with this number, or creates one if there is no number.
  static Made<rdmapmd::Qp> open(Group& group, const rdmapmd_qp_init& init, std::optional<uint32_t> number);

  TargetQp(Group& owner, const rdmapmd_qp_init& init, uint32_t qp_number);
  ~TargetQp() override { table_.release(target_); }

  Result<> modify(const ibv_qp_attr& next, int mask) override;
  Result<> refresh(ibv_qp_attr& current) override;
  // Raises the target's asynchronous events that this handle has not yet seen.
  void collect_events();

 private:
  Group& group_;
  XrcTable& table_;
  XrcTable::Target& target_;
  uint64_t seen_events_;
};

}  // namespace rdmapmd::roce
