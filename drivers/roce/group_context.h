#pragma once

#include "cm/id_table.h"
#include "roce/device.h"
#include "roce/number_space.h"
#include "transport/scheduler.h"

namespace rdmapmd::roce {

// The numbers that a medium gives a new poll group.
struct GroupNumbers {
  // On a port, the QP numbers and communication IDs are derived from the slot.
  static GroupNumbers of_slot(uint16_t slot) { return {slot, NumberSpace::of_slot(slot), {slot}}; }

  uint16_t slot;  // see Device::slots
  NumberSpace qps;
  cm::IdTable::Prefix cm_ids;
};

// The state that all parts of a poll group share. It depends on none of them, so it is built first.
struct GroupContext : NonMovable {
  GroupContext(Device& owner, GroupNumbers given, bool lead)
      : device(owner),
        stats(owner.slot_stats[given.slot]),
        activity(owner.keys.activity(given.slot)),
        clock(owner.medium->properties.clock),
        slot(given.slot),
        is_lead(lead),
        numbers(std::move(given.qps)),
        cm_id_prefix(given.cm_ids),
        scheduler(owner.memory, owner.keys.table(), stats.transport) {}

  [[nodiscard]] const Medium& medium() const { return *device.medium; }
  [[nodiscard]] ExtbufRefs& extbuf_refs() const { return device.keys.extbuf_refs(slot); }

  Device& device;
  GroupStats& stats;
  Activity& activity;
  const Clock clock;
  const uint16_t slot;
  const bool is_lead;
  Tap tap{};
  NumberSpace numbers;
  const cm::IdTable::Prefix cm_id_prefix;
  transport::Scheduler scheduler;
};

}  // namespace rdmapmd::roce
