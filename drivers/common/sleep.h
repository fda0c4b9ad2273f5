// How the poll groups of a card sleep. Group i has interrupt vector i.
#pragma once

#include <algorithm>
#include <deque>

#include "common/clock.h"
#include "pci/device.h"
#include "rdmapmd.h"
#include "support/result.h"

namespace rdmapmd {

// One for each group, whose eventfd `signal` gets that group's interrupt. Throws Failure.
template <class Sleeper>
std::deque<Sleeper> make_sleepers(pci::Device& device, uint32_t groups) {
  if (const unsigned vectors = device.interrupt_vectors(); groups > vectors)
    throw Failure(EINVAL, "groups={} needs as many interrupt vectors, and the card has {}", groups, vectors);
  std::deque<Sleeper> sleepers(groups);
  std::vector<int> signals(groups);
  std::ranges::transform(sleepers, signals.begin(), [](const Sleeper& each) { return int{each.signal}; });
  device.route_interrupts(signals);
  return sleepers;
}

inline rdmapmd_wait wait_on(int signal, Time deadline, Time now) {
  return {.fd = signal,
          .timeout_ns = deadline == Time::max() ? -1 : std::max(deadline - now, Time(0)).count()};
}

}  // namespace rdmapmd
