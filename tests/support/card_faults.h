// Helpers for the tests in which a card fails during bring-up or shutdown.
#pragma once

#include <gtest/gtest.h>

#include "support/card_fabric.h"
#include "support/resource_usage.h"
#include "support/work.h"

namespace rdmapmd::test {

inline bool error_has(std::string_view text) {
  return std::string_view(rdmapmd_error()).find(text) != std::string_view::npos;
}

// Injects a fault at each step of bring-up in turn, by setting the model's countdown `fault`, until the
// device opens. Each failed open must report `cause` and leak nothing. Returns the number of steps.
inline unsigned fail_each_step(CardFabric& fabric, std::optional<unsigned>& fault, std::string_view cause,
                               bool shuts_down) {
  const auto before = resource_usage();
  for (unsigned step = 0;; ++step) {
    SCOPED_TRACE(step);
    fault = step;
    rdmapmd_device* device = rdmapmd_open(fabric.devargs(Side::a).c_str());
    if (std::exchange(fault, std::nullopt).has_value()) {
      EXPECT_EQ(rdmapmd_close(device), 0);
      return step;
    }
    EXPECT_EQ(device, nullptr);
    EXPECT_TRUE(error_has(cause)) << rdmapmd_error();
    EXPECT_TRUE(fabric.slot(Side::a).card.is_shut_down() || !shuts_down);
    EXPECT_EQ(resource_usage(), before);
  }
}

// Fails each command of closing in turn. The close must still succeed and leak nothing.
inline void fail_each_step_of_closing(CardFabric& fabric) {
  model::PciSlot& slot = fabric.slot(Side::a);
  const auto before = resource_usage();
  for (unsigned step = 0; !slot.card.fail_after; ++step) {
    rdmapmd_device* device = check(rdmapmd_open(fabric.devargs(Side::a).c_str()));
    slot.card.fail_after = step;
    EXPECT_EQ(rdmapmd_close(device), 0);
    EXPECT_EQ(resource_usage(), before) << step;
  }
}

}  // namespace rdmapmd::test
