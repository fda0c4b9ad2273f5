#pragma once

#include "sim/network.h"

namespace rdmapmd::test {

struct UnreliableOutcome {
  uint64_t sent = 0, arrived = 0, duplicated = 0, reordered = 0;
};

// Sends messages on a UC or a UD QP. These services neither retransmit nor filter duplicates. So the
// guarantee is that no message is corrupt, and that one is lost, duplicated or reordered only by an
// impairment of its frames or by an empty SRQ. Throws if that is broken.
void simulate_unreliable(Rng& rng, const Impairments& impairments, wire::Service service,
                         UnreliableOutcome& outcome);

}  // namespace rdmapmd::test
