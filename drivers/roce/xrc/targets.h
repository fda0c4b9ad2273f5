#pragma once

#include <unordered_map>

#include "common/clock.h"
#include "roce/group_context.h"
#include "roce/router.h"
#include "roce/xrc/handles.h"

namespace rdmapmd::roce {

// One poll group's responder side of XRC: its XRC SRQs by number, and its shard of each target QP that has
// received a request for one of them.
class XrcTargets : NonMovable {
 public:
  // One group's share of a target QP. The first packet creates it, and it lasts for one connection.
  class Shard final : transport::TargetShard::Owner {
   public:
    Shard(XrcTargets& owner, uint32_t own_number, uint32_t version, const XrcTable::QpContext& qp_context,
          const transport::Destination& peer);
    ~Shard();

    [[nodiscard]] bool is_current() const {
      return entry_.version.load(std::memory_order_acquire) == version_;
    }
    // Reloads the QP's attributes from the table. Returns false if the connection has ended.
    bool update();

    const uint32_t number;

   private:
    std::optional<Srq> find(uint32_t srq) override;
    void on_event(ibv_event_type event) override;
    void on_qp_failure(const transport::QpFailure& failure) override;
    void on_failure() override;

    uint32_t version_;
    XrcTable::Target& entry_;
    XrcTargets& owner_;
    const uint64_t domain_;
    const uint32_t epoch_;

   public:
    transport::TargetShard target;
    Path path{target.qp};
  };

  XrcTargets(rdmapmd::Group& group, GroupContext& context, Router& router);

  // Returns the new SRQ's number.
  uint32_t add_srq(uint64_t domain, const transport::XrcDomain::Srq& srq);
  void remove_srq(uint32_t number);
  // poll_table() then raises the handle's events, until the handle is destroyed.
  void watch(TargetQp& handle);

  // Returns null unless the number is that of a target QP that can receive.
  Shard* find(uint32_t number) {
    const size_t index = table_ != nullptr ? table_->index_of(number) : SIZE_MAX;
    Shard* shard = index < shards_.size() ? shards_[index].get() : nullptr;
    return shard != nullptr && shard->number == number && shard->is_current() ? shard : look_up(number);
  }

  [[nodiscard]] bool in_use() const { return table_ != nullptr; }
  // Applies the changes that other groups have made to the targets, and reaps dead processes.
  void poll_table(Time now);
  [[nodiscard]] Time max_sleep(Time now) const;

  transport::ReorderQueue reorder_queue;

 private:
  struct SrqEntry {
    uint64_t domain;
    transport::XrcDomain::Srq srq;
  };

  Shard* look_up(uint32_t number);

  rdmapmd::Group& group_;
  GroupContext& context_;
  Router& router_;
  XrcTable* table_ = nullptr;
  uint32_t seen_generation_ = 0;
  Time next_scan_{}, next_reap_{};
  uint32_t last_srq_ = arc4random();
  std::unordered_map<uint32_t, SrqEntry> srqs_;
  List<TargetQp> handles_;
  std::vector<std::unique_ptr<Shard>> shards_;  // by the table's index
};

}  // namespace rdmapmd::roce
