// usage: rxe_test [GOOGLETEST-OPTIONS] EAL-OPTIONS
#include <gtest/gtest.h>
#include <rte_eal.h>

#include "nic.h"

namespace rdmapmd::test {
namespace {

class Nic : public testing::Environment {
 public:
  void SetUp() override {
    ASSERT_EQ(rte_eal_has_hugepages(), 1);
    node = std::make_unique<Node>("roce,port=0,ip=192.0.2.2/24");
    ibv_port_attr port{};
    repeat_until([&] { check(rdmapmd_query_port(node->device, 1, &port)); },
                 [&] { return port.state == IBV_PORT_ACTIVE; });
  }
  void TearDown() override { node.reset(); }

  static inline std::unique_ptr<Node> node;
};

}  // namespace

Node& nic() { return *Nic::node; }

}  // namespace rdmapmd::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (rte_eal_init(argc, argv) < 0) return EXIT_FAILURE;
  testing::AddGlobalTestEnvironment(new rdmapmd::test::Nic);
  const int status = RUN_ALL_TESTS();
  rte_eal_cleanup();
  return status;
}
