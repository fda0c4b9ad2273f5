#pragma once

#include <deque>
#include "raw_link.h"
#include "testrdma/session.h"

namespace bench {

// Makes short runs on two lcores, from the control thread. Each run_*() returns messages per second.
class Rig {
 public:
  Rig(testrdma::End& client, testrdma::End& server, double seconds);
  ~Rig();

  double run_rdma(const testrdma::Workload& workload);
  // The same on a pair of ports with zero_copy=1.
  double run_zero_copy(const testrdma::Workload& workload);
  // Each lcore runs both ends of a stream, in its own poll groups of two devices.
  double run_groups(size_t lcores);
  // Runs both versions of the raw link, and keeps the faster.
  double run_raw(uint32_t size, bool pingpong);
  struct Cost {
    double seconds;
    double bytes_for_each;  // for one QP, not counting its send queue
  };
  // Measures the cost of creating and connecting QPs on one SRQ.
  Cost make_qps(uint32_t count);
  // Measures how long a cache line takes from one core to the other. That changes when a hypervisor moves the
  // virtual CPUs.
  double crossing_ns();

 private:
  void on_both(const std::function<void()>& first, const std::function<void()>& second);

  testrdma::End& client_;
  testrdma::End& server_;
  double seconds_;
  testrdma::Session session_;
  std::deque<testrdma::Adapter> groups_;  // a client's and a server's for each lcore
  std::deque<testrdma::Adapter> zero_copy_;
  std::unique_ptr<RawLink> raw_ = std::make_unique<RawLink>();
};

}  // namespace bench
