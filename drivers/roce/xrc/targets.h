#pragma once

#include <unordered_map>

#include "common/clock.h"
#include "roce/path.h"
#include "roce/xrc/handles.h"

namespace rdmapmd::roce {

// One poll group's share in XRC: its SRQs by number, and its part of each target QP that has named one of
// them.
class Targets : NonMovable {
 public:
  // It is made when the first packet comes, and lasts for one connection.
  class Part final : transport::Target::Owner {
   public:
    Part(Targets& all, uint32_t own_number, uint32_t changes, const XrcTable::Terms& terms,
         const transport::Destination& peer);
    ~Part();

    [[nodiscard]] bool is_current() const {
      return entry_.changes.load(std::memory_order_acquire) == changes_;
    }
    // False if its connection has ended.
    bool update();

    const uint32_t number;

   private:
    std::optional<Srq> find(uint32_t srq) override;
    void on_event(ibv_event_type event) override;
    void on_failure() override;

    uint32_t changes_;
    XrcTable::Target& entry_;
    Targets& all_;
    const uint64_t domain_;
    const uint32_t epoch_;

   public:
    transport::Target target;
    Path path{target.qp};
  };

  explicit Targets(Group& group);

  // Returns its number.
  uint32_t add(uint64_t domain, const transport::XrcDomain::Srq& srq);
  void remove(uint32_t number);
  void watch(TargetQp& handle);

  // Null unless the number is that of a target that takes packets.
  Part* find(uint32_t number) {
    const size_t index = table_ != nullptr ? table_->index_of(number) : SIZE_MAX;
    Part* part = index < parts_.size() ? parts_[index].get() : nullptr;
    return part != nullptr && part->number == number && part->is_current() ? part : look_up(number);
  }

  [[nodiscard]] bool in_use() const { return table_ != nullptr; }
  // Follows what other groups have done to the targets.
  void read_news(Time now);
  [[nodiscard]] Time longest_sleep(Time now) const;

  transport::ReorderQueue reorder_queue;

 private:
  struct Member {
    uint64_t domain;
    transport::XrcDomain::Srq srq;
  };

  Part* look_up(uint32_t number);

  Group& group_;
  XrcTable* table_ = nullptr;
  uint32_t news_ = 0;
  Time next_reading_{}, next_sweep_{};
  uint32_t last_srq_ = arc4random();
  std::unordered_map<uint32_t, Member> srqs_;
  List<TargetQp> handles_;
  std::vector<std::unique_ptr<Part>> parts_;  // by the table's index
};

}  // namespace rdmapmd::roce
