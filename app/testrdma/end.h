#pragma once

#include <deque>
#include <nlohmann/json.hpp>

#include "worker.h"

namespace testrdma {

using Json = nlohmann::json;

// A remote procedure call to an End, in this process or on another host. A request is {"do": NAME, ...}. It
// throws Failure.
using Rpc = std::function<Json(const Json& request)>;

// One end of a test, the client or the server, on one or more lcores. Each lcore's QPs are connected to those
// of the peer's lcore with the same index.
class End {
 public:
  End(SharedDevice device, Traffic::Role role, unsigned lcores = 1);
  // Shares the device of `other`, in poll groups of its own. Only `other` reports the device's counters.
  End(const End& other, Traffic::Role role)
      : End(other.adapter().device, role, static_cast<unsigned>(other.workers_.size())) {
    shares_device_ = true;
  }

  // Returns the function through which any thread but the lcores sends requests to this end.
  Rpc rpc();
  std::deque<Worker>& workers() { return workers_; }
  // The first lcore's adapter and call().
  [[nodiscard]] const Adapter& adapter() const { return workers_.front().adapter; }
  void call(std::function<void()> job) { workers_.front().call(std::move(job)); }

 private:
  Json answer(const Json& request);
  // Runs `job` on each lcore that has traffic, in turn.
  void for_traffic(const std::function<void(Traffic&)>& job);
  void set_busy(bool busy);
  void destroy_traffic();
  Json create(const Workload& workload);
  void connect(const Json& peer);
  void start();
  void clear_stats();
  Json counters();
  Json describe_device();
  Json describe_qps();
  Json describe_srq();

  std::deque<Worker> workers_;
  Traffic::Role role_;
  bool shares_device_ = false;
  std::mutex answering_;
  std::optional<Workload> workload_;
  Json peer_counters_;  // what the client has counted, which it tells the server after a run
};

}  // namespace testrdma
