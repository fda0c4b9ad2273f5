// What is particular to the software adapter, tested through the public API and the wire.
#pragma once

#include <gtest/gtest.h>

#include "support/ring_port.h"
#include "support/two_nodes.h"

namespace rdmapmd::test {

class RoceTest : public testing::Test, protected TwoNodes {
 protected:
  RoceTest() : TwoNodes(make_roce_fabric()) {}
};

}  // namespace rdmapmd::test
