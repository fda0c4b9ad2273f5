#include "common/port_services.h"

namespace rdmapmd {

void PortServices::deliver(const GroupEventQueue::RxMad& received) {
  const auto has_group = [this](size_t slot) {
    return slot < event_queues_.size() && event_queues_[slot].readers.count() != 0;
  };
  const auto push = [&](size_t slot) {
    if (!event_queues_[slot].push(received)) ++mads_not_handed_over;
  };
  const uint32_t owner = table.slot_for(cm::Recipient::of(received.mad)).value_or(0);
  push(has_group(owner) ? owner : 0);
  if (!cm::Recipient::needs_broadcast(received.mad)) return;
  for (size_t slot = 1; slot < event_queues_.size(); ++slot)
    if (has_group(slot)) push(slot);
}

}  // namespace rdmapmd
