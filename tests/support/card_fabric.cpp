#include "support/card_fabric.h"

#include <gtest/gtest.h>

#include "rdmadev/driver.h"

namespace rdmapmd::test {

CardPlug::~CardPlug() { EXPECT_EQ(socket_.complaints, std::vector<std::string>{}); }

std::optional<Bytes> CardPlug::take() {
  if (socket_.sent.empty()) return std::nullopt;
  Bytes frame = std::move(socket_.sent.front());
  socket_.sent.pop_front();
  return frame;
}

CardFabric::CardFabric(bool pro, std::string more_devargs)
    : more_devargs_(std::move(more_devargs.append(pro ? ",qps=1024,port=2" : ",qps=1024"))),
      rack_({model::connectx3::Options{{2, 0, 0, 0, 1, 1}, pro, pro ? 2U : 1U},
             model::connectx3::Options{{2, 0, 0, 0, 1, 2}, pro, pro ? 2U : 1U}}) {}

CardFabric::CardFabric(const model::t6::Options& a, const model::t6::Options& b, std::string more_devargs,
                       unsigned mtu)
    : more_devargs_(std::move(more_devargs)), mtu_(mtu), rack_({a, b}) {}

std::string CardFabric::devargs(Side side) const {
  return fmt::format("{},{}{}", model::Rack::address_of(static_cast<size_t>(side)), place_of(side, mtu_),
                     more_devargs_);
}

void CardFabric::pump() {
  rack_.step();
  const std::scoped_lock lock(rack_.mutex);
  cable_.pump();
}

uint32_t CardFabric::number_of(rdmapmd_srq* srq) { return static_cast<rdmapmd::Srq*>(srq)->number(); }

}  // namespace rdmapmd::test
