#pragma once

#include "models/t6/card.h"
#include "support/card_faults.h"
#include "support/connecting.h"
#include "support/two_nodes.h"

namespace rdmapmd::test {

// Two nodes on Terminator 6 models, with access to the models.
class T6Pair : public testing::Test, protected TwoNodes {
 protected:
  explicit T6Pair(const std::string& devargs = "", unsigned mtu = 1500)
      : TwoNodes(std::make_unique<CardFabric>(kColdT6, kInitialisedT6, devargs, mtu)) {}

  model::t6::Card& card(Side side) {
    return static_cast<model::t6::Card&>(static_cast<CardFabric&>(*fabric).slot(side).card);
  }

  // Sends a message of which only the first packet arrives. The rest follows when the cable is released.
  void stall(Pair pair) {
    stall_next_message();
    post(pair.a, {.sg_list = {from.all()}, .flags = 0});
    settle();
  }

  Buffer& from = a.make_buffer(4096);
  Buffer& to = b.make_buffer(4096);
};

}  // namespace rdmapmd::test
