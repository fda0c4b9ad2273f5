#pragma once

#include <deque>
#include "raw_link.h"
#include "testrdma/session.h"

namespace bench {

// Short runs on two lcores, started from the control thread. Each gives messages a second.
class Rig {
 public:
  Rig(testrdma::End& client, testrdma::End& server, double seconds);
  ~Rig();

  double run_rdma(const testrdma::Workload& workload);
  // Of 64 KiB each.
  double run_one_sided(ibv_wr_opcode opcode);
  // Each lcore runs both ends of a stream, in its own poll groups of two devices.
  double run_groups(size_t lcores);
  double run_raw(uint32_t size, bool pingpong);
  struct Cost {
    double seconds;
    double bytes_for_each;  // besides the allocation of its send queue
  };
  // Of making and connecting QPs on one SRQ.
  Cost make_qps(uint32_t count);
  // How long a cache line takes from one core to the other. A hypervisor changes this as it moves them.
  double crossing_ns();

 private:
  void on_both(const std::function<void()>& first, const std::function<void()>& second);

  testrdma::End& client_;
  testrdma::End& server_;
  double seconds_;
  testrdma::Session session_;
  std::deque<testrdma::Adapter> groups_;  // a client's and a server's for each lcore
  std::unique_ptr<RawLink> raw_ = std::make_unique<RawLink>();
};

}  // namespace bench
