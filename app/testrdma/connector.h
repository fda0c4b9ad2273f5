#pragma once

#include <span>
#include <vector>

#include "failure.h"

namespace testrdma {

// Connects QPs through the connection manager, which is the only way on iWARP. QP i connects to the peer's QP
// i, and the private data carries the index.
class Connector {
 public:
  Connector(rdmapmd_group* group, std::vector<rdmapmd_qp*> qps) : group_(group), qps_(std::move(qps)) {}

  // Listens on a free port, and returns it.
  uint16_t listen();
  void connect(const ibv_gid& peer, uint16_t port);
  // Handles CM events, and accepts connection requests, until all QPs are connected.
  void finish();

 private:
  rdmapmd_cm* make_endpoint();
  [[nodiscard]] rdmapmd_cm_param param_for(const uint32_t& index) const;

  rdmapmd_group* group_;
  std::vector<rdmapmd_qp*> qps_;
  std::vector<Owned<rdmapmd_cm, rdmapmd_cm_destroy>> endpoints_;
  size_t connected_ = 0;
};

}  // namespace testrdma
