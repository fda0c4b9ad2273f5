#include "support/card_fabric.h"

#include <gtest/gtest.h>

#include "rdmadev/driver.h"

namespace rdmapmd::test {

CardPlug::~CardPlug() { EXPECT_EQ(slot_.complaints, std::vector<std::string>{}); }

std::optional<Bytes> CardPlug::take() {
  if (slot_.sent.empty()) return std::nullopt;
  Bytes frame = std::move(slot_.sent.front());
  slot_.sent.pop_front();
  return frame;
}

CardFabric::CardFabric(bool pro, std::string extra_devargs)
    : extra_devargs_(std::move(extra_devargs.append(pro ? ",qps=1024,port=2" : ",qps=1024"))),
      rack_({model::connectx3::Options{{2, 0, 0, 0, 1, 1}, pro, pro ? 2U : 1U},
             model::connectx3::Options{{2, 0, 0, 0, 1, 2}, pro, pro ? 2U : 1U}}) {}

static model::CardOptions options_of(Infiniband kind, uint8_t number) {
  const wire::Mac mac{2, 0, 0, 0, 1, number};
  if (kind == Infiniband::connectx3) return model::connectx3::Options{mac, false, 2, true};
  return model::infinihost3::Options{mac, kind == Infiniband::infinihost_ex};
}

CardFabric::CardFabric(Infiniband kind, const std::string& extra_devargs)
    : extra_devargs_(
          fmt::format("wait=0,qps=1024,port={}{}", kind == Infiniband::infinihost_lx ? 1 : 2, extra_devargs)),
      mtu_(0),
      rack_({options_of(kind, 1), options_of(kind, 2)}) {}

CardFabric::CardFabric(const model::CardOptions& a, const model::CardOptions& b, std::string extra_devargs,
                       unsigned mtu)
    : extra_devargs_(std::move(extra_devargs)), mtu_(mtu), rack_({a, b}) {}

std::string CardFabric::devargs(Side side) const {
  return fmt::format("{},{}{}", model::Rack::address_of(static_cast<size_t>(side)),
                     mtu_ != 0 ? address_devargs(side, mtu_) : "", extra_devargs_);
}

void CardFabric::pump() {
  rack_.step();
  const std::scoped_lock lock(rack_.mutex);
  cable_.pump();
}

uint32_t CardFabric::number_of(rdmapmd_srq* srq) { return static_cast<rdmapmd::Srq*>(srq)->number(); }

}  // namespace rdmapmd::test
