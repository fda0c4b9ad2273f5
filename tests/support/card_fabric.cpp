#include "support/card_fabric.h"

#include <gtest/gtest.h>

#include "mlx4/srq.h"

namespace rdmapmd::test {

CardPlug::~CardPlug() { EXPECT_EQ(socket_.complaints, std::vector<std::string>{}); }

std::optional<Bytes> CardPlug::take() {
  if (socket_.sent.empty()) return std::nullopt;
  Bytes frame = std::move(socket_.sent.front());
  socket_.sent.pop_front();
  return frame;
}

CardFabric::CardFabric(bool pro, std::string more_devargs)
    : more_devargs_(std::move(more_devargs.append(pro ? ",port=2" : ""))),
      rack_({{{2, 0, 0, 0, 1, 1}, pro, pro ? 2U : 1U}, {{2, 0, 0, 0, 1, 2}, pro, pro ? 2U : 1U}}) {}

std::string CardFabric::devargs(Side side) const {
  return fmt::format("{},qps=1024,{}{}", model::Rack::address_of(static_cast<size_t>(side)), place_of(side),
                     more_devargs_);
}

void CardFabric::pump() {
  rack_.step();
  const std::scoped_lock lock(rack_.mutex);
  cable_.pump();
}

uint32_t CardFabric::number_of(rdmapmd_srq* srq) { return static_cast<mlx4::Srq*>(srq)->number(); }

}  // namespace rdmapmd::test
