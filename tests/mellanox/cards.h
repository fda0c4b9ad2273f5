#pragma once

#include <gtest/gtest.h>

#include "support/card_faults.h"
#include "support/two_nodes.h"

namespace rdmapmd::test {

// Two nodes, each on a model of a card that the test can inspect and break.
class Cards : public testing::Test, protected TwoNodes {
 protected:
  explicit Cards(bool pro = true, const std::string& devargs = "")
      : TwoNodes(std::make_unique<CardFabric>(pro, devargs)) {}
  explicit Cards(std::unique_ptr<CardFabric> made) : TwoNodes(std::move(made)) {}

  CardFabric& cards() { return static_cast<CardFabric&>(*fabric); }
  model::Function& card(Side side) { return cards().slot(side).card; }
};

using model::mellanox::Capabilities;
using Adjust = std::function<void(Capabilities&)>;

// A card and its link layer, as the parameter of a test.
struct CardType {
  // `devargs` apply only on Ethernet.
  [[nodiscard]] std::unique_ptr<CardFabric> make(const std::string& devargs = "") const {
    if (mlx5) return make_mlx5({}, devargs);
    return infiniband ? std::make_unique<CardFabric>(*infiniband)
                      : std::make_unique<CardFabric>(pro, devargs);
  }
  // Makes two mlx5 functions. `change` may edit the options of each.
  [[nodiscard]] std::unique_ptr<CardFabric> make_mlx5(
      const std::function<void(model::connectx4::Options&)>& change, const std::string& devargs = "") const {
    std::array options{connectx(pro ? 1 : 2, virtual_function), connectx(pro ? 3 : 4, virtual_function)};
    if (change) std::ranges::for_each(options, change);
    return std::make_unique<CardFabric>(options[0], options[1], ",qps=1024" + devargs, 9000);
  }
  // The same cards with other capabilities. Only a ConnectX-3 takes `adjust`.
  [[nodiscard]] std::unique_ptr<CardFabric> make(model::Profile profile, const Adjust& adjust = {},
                                                 const std::string& devargs = "") const {
    const bool ex = infiniband == Infiniband::infinihost_ex;
    const auto options = [&](uint8_t number) -> model::CardOptions {
      const wire::Mac mac{2, 0, 0, 0, 1, number};
      if (infiniband && infiniband != Infiniband::connectx3)
        return model::infinihost3::Options{mac, ex, profile};
      return model::connectx3::Options{mac, pro, 1, infiniband.has_value(), profile, adjust};
    };
    return std::make_unique<CardFabric>(
        options(1), options(2),
        fmt::format("{}qps=256,port={}{}", infiniband ? "wait=0," : ",", ex ? 2 : 1, devargs),
        infiniband ? 0 : 9000);
  }

  const char* name;
  std::optional<Infiniband> infiniband;
  bool pro = false;  // on mlx5, the ConnectX-6 Dx and not the ConnectX-4 Lx
  bool mlx5 = false, virtual_function = false;
};

inline std::ostream& operator<<(std::ostream& out, const CardType& kind) { return out << kind.name; }

inline constexpr CardType kPro{"pro", {}, true}, kPlain{"plain"}, kMlx4Ib{"mlx4_ib", Infiniband::connectx3};
inline constexpr CardType kLx{"mthca_lx", Infiniband::infinihost_lx},
    kEx{"mthca_ex", Infiniband::infinihost_ex};
inline constexpr CardType kCx4{"cx4", {}, false, true}, kCx4Vf{"cx4_vf", {}, false, true, true},
    kCx6{"cx6", {}, true, true}, kCx6Vf{"cx6_vf", {}, true, true, true};

class EachCardType : public Cards, public testing::WithParamInterface<CardType> {
 protected:
  EachCardType() : Cards(GetParam().make()) {}
};

#define RDMAPMD_FOR_CARDS(Suite, ...) \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values(__VA_ARGS__), testing::PrintToStringParamName())

}  // namespace rdmapmd::test
