#pragma once

#include "sim/network.h"

namespace rdmapmd::test {

struct UnreliableOutcome {
  uint64_t sent = 0, arrived = 0, doubled = 0, overtaken = 0;
};

// Messages on a UC or a UD QP. These services neither repeat nor filter, so the promise is that no message is
// wrong, and that only harm to its frames or an empty SRQ loses, doubles or delays one. Throws if that is
// broken.
void simulate_unreliable(Dice& dice, const Weather& weather, wire::Service service,
                         UnreliableOutcome& outcome);

}  // namespace rdmapmd::test
