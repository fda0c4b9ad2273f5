#pragma once

#include <gtest/gtest.h>

#include "support/card_faults.h"
#include "support/two_nodes.h"

namespace rdmapmd::test {

// Two nodes on models, with the models within reach.
class Cards : public testing::Test, protected TwoNodes {
 protected:
  explicit Cards(bool pro = true, const std::string& devargs = "")
      : TwoNodes(std::make_unique<CardFabric>(pro, devargs)) {}
  model::Function& card(Side side) { return static_cast<CardFabric&>(*fabric).socket(side).card; }
};

}  // namespace rdmapmd::test
