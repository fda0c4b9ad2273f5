#pragma once

#include "support/list.h"

namespace rdmapmd::transport {

class QueuePair;

// Limits the read responses that all the QPs of one thread have asked for and not yet received. A card
// answers at line rate, so what the RX queue cannot hold would be lost.
struct ReadBudget {
  // A shorter read is neither counted nor delayed.
  static constexpr uint32_t kMinPackets = 8;

  // A read may start whenever this is true, so `outstanding` can exceed the limit by one request.
  [[nodiscard]] bool has_room() const { return outstanding < limit; }

  uint32_t limit = UINT32_MAX;
  uint32_t outstanding = 0;
  List<QueuePair> waiting;
};

}  // namespace rdmapmd::transport
