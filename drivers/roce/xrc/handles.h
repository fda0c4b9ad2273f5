// What the application has of XRC domains and target QPs: holds on the entries of the device's table.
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
  // Without a number it makes the target.
  static Made<rdmapmd::Qp> open(Group& group, const rdmapmd_qp_init& init, std::optional<uint32_t> number);

  TargetQp(Group& owner, const rdmapmd_qp_init& init, uint32_t qp_number);
  ~TargetQp() override { table_.release(target_); }

  Result<> modify(const ibv_qp_attr& next, int mask) override;
  Result<> refresh(ibv_qp_attr& current) override;
  void collect_events();

 private:
  Group& group_;
  XrcTable& table_;
  XrcTable::Target& target_;
  uint64_t seen_events_;
};

}  // namespace rdmapmd::roce
