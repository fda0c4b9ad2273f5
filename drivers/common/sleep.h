// Interrupt mode for the poll groups of a card. Group i sleeps on an eventfd that MSI-X vector i signals.
#pragma once

#include <algorithm>
#include <deque>

#include "common/clock.h"
#include "pci/device.h"
#include "rdmapmd.h"
#include "support/result.h"

namespace rdmapmd {

// Makes one object for each group, and routes the group's MSI-X vector to its eventfd member `signal`. Throws
// Failure.
template <class Target>
std::deque<Target> make_interrupt_targets(pci::Device& device, uint32_t groups) {
  if (const unsigned vectors = device.interrupt_vectors(); groups > vectors)
    throw Failure(EINVAL, "groups={} needs as many interrupt vectors, and the card has {}", groups, vectors);
  std::deque<Target> targets(groups);
  std::vector<int> signals(groups);
  std::ranges::transform(targets, signals.begin(), [](const Target& each) { return int{each.signal}; });
  device.route_interrupts(signals);
  return targets;
}

// Tells the application to sleep on the eventfd `signal`, until `deadline` at the latest.
inline rdmapmd_wait wait_on(int signal, Time deadline, Time now) {
  return {.fd = signal,
          .timeout_ns = deadline == Time::max() ? -1 : std::max(deadline - now, Time(0)).count()};
}

}  // namespace rdmapmd
