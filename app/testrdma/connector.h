#pragma once

#include <span>
#include <vector>

#include "connection_info.h"
#include "failure.h"

namespace testrdma {

// Connects QPs through the connection manager, which is the only way on iWARP. QP i connects to the peer's QP
// i, and the private data carries the index.
class Connector {
 public:
  Connector(rdmapmd_group* group, std::vector<rdmapmd_qp*> qps, uint32_t ack_timeout)
      : group_(group), qps_(std::move(qps)), ack_timeout_(static_cast<uint8_t>(ack_timeout)) {}

  // Listens on a free port, and returns it.
  uint16_t listen(const ConnectionInfo& own);
  // The client sends its requests, and the server waits for them.
  void connect(const ConnectionInfo& peer);
  void accept(const ConnectionInfo& peer);
  // Handles CM events, and accepts connection requests, until all QPs are connected.
  void finish();

 private:
  rdmapmd_cm* make_endpoint();
  [[nodiscard]] rdmapmd_cm_param param_for(const uint32_t& index) const;

  rdmapmd_group* group_;
  std::vector<rdmapmd_qp*> qps_;
  std::vector<Owned<rdmapmd_cm, rdmapmd_cm_destroy>> endpoints_;
  size_t connected_ = 0;
  uint8_t ack_timeout_;
  uint8_t rd_atomic_ = 0;
};

}  // namespace testrdma
