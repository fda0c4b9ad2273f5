#pragma once

#include "roce/device.h"
#include "transport/scheduler.h"

namespace rdmapmd::roce {

// The state that all parts of a poll group share. It depends on none of them, so it is built first.
struct GroupContext : NonMovable {
  GroupContext(Device& owner, uint16_t own_slot, bool lead)
      : device(owner),
        stats(owner.slot_stats[own_slot]),
        activity(owner.keys.activity(own_slot)),
        clock(owner.medium->properties.clock),
        slot(own_slot),
        is_lead(lead),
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
  transport::Scheduler scheduler;
};

}  // namespace rdmapmd::roce
