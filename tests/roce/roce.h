// Fixtures for what is specific to the software adapter, tested through the public API and the wire.
#pragma once

#include <gtest/gtest.h>

#include <fmt/format.h>
#include "support/ring_port.h"
#include "support/two_nodes.h"

namespace rdmapmd::test {

class RoceTest : public testing::Test, protected TwoNodes {
 protected:
  RoceTest() : TwoNodes(make_roce_fabric()) {}
};

// Two net_ring ports. A test can add devargs for each side, and can override pump().
class PortFabric : public Fabric {
 public:
  explicit PortFabric(std::string of_a = "", std::string of_b = "")
      : more_{std::move(of_a), std::move(of_b)} {}

  [[nodiscard]] std::string devargs(Side side) const override {
    const auto index = static_cast<size_t>(side);
    return fmt::format("roce,port={0},descriptors=256,mtu=9000,ip=192.0.2.{1}/24,ip6=2001:db8::{1}/64{2}",
                       RingPort::id(side), index + 1, more_.at(index));
  }
  void pump() override { rings.pump(); }
  Cable& cable() override { return rings; }
  void break_srq(rdmapmd_srq* /*srq*/) override {
    ADD_FAILURE() << "only the conformance suite's fabrics can inject an SRQ error";
  }

  RingCable rings;

 private:
  std::array<std::string, 2> more_;
};

class PortTest : public testing::Test, protected TwoNodes {
 protected:
  explicit PortTest(std::unique_ptr<PortFabric> own) : TwoNodes(std::move(own)) {}
  explicit PortTest(const std::string& of_a, const std::string& of_b = "")
      : PortTest(std::make_unique<PortFabric>(of_a, of_b)) {}

  RingPorts& ports() { return static_cast<PortFabric&>(*fabric).rings; }
};

}  // namespace rdmapmd::test
