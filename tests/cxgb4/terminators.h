#pragma once

#include "models/t6/card.h"
#include "support/card_faults.h"
#include "support/connecting.h"
#include "support/two_nodes.h"

namespace rdmapmd::test {

// Two nodes on models, with the models within reach.
class Terminators : public testing::Test, protected TwoNodes {
 protected:
  explicit Terminators(const std::string& devargs = "", unsigned mtu = 1500)
      : TwoNodes(std::make_unique<CardFabric>(kColdT6, kInitialisedT6, devargs, mtu)) {}

  model::t6::Card& card(Side side) {
    return static_cast<model::t6::Card&>(static_cast<CardFabric&>(*fabric).socket(side).card);
  }

  // The first packet arrives, and the rest when the cable is released.
  void stall(Pair pair) {
    stall_next_message();
    post(pair.a, {.local = {from.all()}, .flags = 0});
    settle();
  }

  Buffer& from = a.make_buffer(4096);
  Buffer& to = b.make_buffer(4096);
};

}  // namespace rdmapmd::test
