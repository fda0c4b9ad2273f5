#pragma once

#include "sim/network.h"

namespace rdmapmd::test {

struct ConnectionsOutcome {
  uint64_t attempts = 0, established = 0, rejected = 0, unreachable = 0, messages = 0;
};

// A few clients connect to a slow server, which accepts or rejects. The two ends exchange a message on RC QPs
// that have the agreed terms, and either may leave at any time. Throws if a promise is broken.
void simulate_connections(Dice& dice, const Weather& weather, ConnectionsOutcome& outcome);

}  // namespace rdmapmd::test
