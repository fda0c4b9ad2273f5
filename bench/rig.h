#pragma once

#include "raw_link.h"
#include "testrdma/session.h"

namespace bench {

// Short runs on two lcores, started from the control thread. Each gives messages a second.
class Rig {
 public:
  Rig(testrdma::End& client, testrdma::End& server, double seconds);

  double run_rdma(const testrdma::Workload& workload);
  double run_raw(uint32_t size, bool pingpong);
  // How long a cache line takes from one core to the other. A hypervisor changes this as it moves them.
  double crossing_ns();

 private:
  void on_both(const std::function<void()>& first, const std::function<void()>& second);

  testrdma::End& client_;
  testrdma::End& server_;
  double seconds_;
  testrdma::Session session_;
  std::unique_ptr<RawLink> raw_ = std::make_unique<RawLink>();
};

}  // namespace bench
