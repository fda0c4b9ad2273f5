#pragma once

#include <gtest/gtest.h>

#include "support/card_fabric.h"
#include "support/two_nodes.h"

namespace rdmapmd::test {

// Two nodes on models, with the models within reach.
class Cards : public testing::Test, protected TwoNodes {
 protected:
  explicit Cards(bool pro = true, const std::string& devargs = "")
      : TwoNodes(std::make_unique<CardFabric>(pro, devargs)) {}
  model::connectx3::Card& card(Side side) { return static_cast<CardFabric&>(*fabric).socket(side).card; }
};

inline bool error_has(std::string_view text) {
  return std::string_view(rdmapmd_error()).find(text) != std::string_view::npos;
}

}  // namespace rdmapmd::test
