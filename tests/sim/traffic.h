// Bulk transfers through the switch, from every other host into the first.
#pragma once

#include "sim/switch.h"

namespace rdmapmd::test {

struct Traffic {
  uint8_t senders = 1;
  ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE;  // reads are made by the first host
  Time duration{};
  Switch::Settings network{};
  uint64_t seed = 1;

  // From the first packet on, with no time to settle.
  struct Outcome {
    double share_of_link;  // of payload that has completed
    double fairness;       // Jain's index
    uint32_t failures;
    uint64_t dropped;
    uint64_t notifications;
  };
  [[nodiscard]] Outcome run() const;
};

}  // namespace rdmapmd::test
