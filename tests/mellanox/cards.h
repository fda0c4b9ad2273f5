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
  explicit Cards(std::unique_ptr<CardFabric> made) : TwoNodes(std::move(made)) {}

  CardFabric& cards() { return static_cast<CardFabric&>(*fabric); }
  model::Function& card(Side side) { return cards().socket(side).card; }
};

struct Kind {
  // `devargs` count only on Ethernet.
  [[nodiscard]] std::unique_ptr<CardFabric> make(const std::string& devargs = "") const {
    return infiniband ? std::make_unique<CardFabric>(*infiniband)
                      : std::make_unique<CardFabric>(pro, devargs);
  }

  const char* name;
  std::optional<Infiniband> infiniband;
  bool pro = false;
};

inline std::ostream& operator<<(std::ostream& out, const Kind& kind) { return out << kind.name; }

inline constexpr Kind kPro{"pro", {}, true}, kPlain{"plain"}, kMlx4Ib{"mlx4_ib", Infiniband::connectx3};
inline constexpr Kind kLx{"mthca_lx", Infiniband::infinihost_lx}, kEx{"mthca_ex", Infiniband::infinihost_ex};

class EachKind : public Cards, public testing::WithParamInterface<Kind> {
 protected:
  EachKind() : Cards(GetParam().make()) {}
};

#define RDMAPMD_FOR_CARDS(Suite, ...) \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values(__VA_ARGS__), testing::PrintToStringParamName())

}  // namespace rdmapmd::test
