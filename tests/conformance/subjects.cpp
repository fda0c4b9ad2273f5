#include "conformance/conformance.h"
#include "support/card_fabric.h"

namespace rdmapmd::test {

std::vector<Subject> subjects() {
  using Made = std::unique_ptr<Fabric>;
  return {
      {"roce", make_roce_fabric},
      {"joined", make_joined_fabric},
      {"shm", make_shm_fabric},
      {"shm_rings", make_shm_rings_fabric},
      {"udp", make_udp_fabric},
      {"udp6", make_udp6_fabric},
      {"mlx4", []() -> Made { return std::make_unique<CardFabric>(); }},
      {"mlx4_v1", []() -> Made { return std::make_unique<CardFabric>(false, ",cqe=32,blueflame=1"); }},
      {"mlx4_ib", []() -> Made { return std::make_unique<CardFabric>(Infiniband::connectx3); }},
      {"mlx5",
       []() -> Made { return std::make_unique<CardFabric>(connectx(2), connectx(1), ",qps=1024", 9000); }},
      {"mlx5_vf",
       []() -> Made {
         return std::make_unique<CardFabric>(connectx(1, true), connectx(2, true), ",qps=1024", 9000);
       }},
      {"mthca", []() -> Made { return std::make_unique<CardFabric>(Infiniband::infinihost_ex); }},
      {"cxgb4", []() -> Made { return std::make_unique<CardFabric>(kColdT6, kInitialisedT6); }}};
}

}  // namespace rdmapmd::test
