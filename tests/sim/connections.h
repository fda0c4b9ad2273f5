#pragma once

#include "sim/network.h"

namespace rdmapmd::test {

struct ConnectionsOutcome {
  uint64_t attempts = 0, established = 0, rejected = 0, unreachable = 0, messages = 0;
};

// A few clients connect through the CM to a slow server, which accepts or rejects. The two ends exchange a
// message on RC QPs with the negotiated attributes, and either may disconnect at any time. Throws if a
// guarantee is broken.
void simulate_connections(Rng& rng, const Impairments& impairments, ConnectionsOutcome& outcome);

}  // namespace rdmapmd::test
