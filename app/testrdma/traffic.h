#pragma once

#include <optional>

#include "histogram.h"
#include "receiver.h"
#include "sender.h"

namespace testrdma {

// One end's data path for a workload. The client streams or pings, and the server receives or echoes.
class Traffic {
 public:
  enum class Role : uint8_t { client, server };

  struct Stats {
    uint64_t started = 0;  // in TSC ticks, as are the next two
    uint64_t last_arrival = 0;
    Histogram latency;  // round trips in pingpong, and from post to completion in a stream
    uint64_t errors = 0;
    std::string first_error;
    uint64_t srq_limit_events = 0;
  };

  Traffic(const Adapter& adapter, const Workload& workload, Role role);

  void start();
  // Stops sending. Messages in flight still arrive.
  void stop() { running_ = false; }
  // One iteration of the lcore's loop.
  void step();
  void poll_events();

  [[nodiscard]] bool running() const { return running_; }
  [[nodiscard]] const Stats& stats() const { return stats_; }
  [[nodiscard]] uint64_t sent() const { return sender_.sent(); }
  [[nodiscard]] uint64_t received() const { return receiver_.received(); }
  [[nodiscard]] const Workload& workload() const { return workload_; }
  Queues& queues() { return queues_; }

 private:
  void on_completion(const ibv_wc& wc);
  void on_message(const ibv_wc& wc);
  void give_credits();
  void on_error(const std::string& what);

  const Workload workload_;
  const bool client_;
  const bool pingpong_;
  Pattern pattern_;
  Queues queues_;
  Sender sender_;
  Receiver receiver_;
  std::vector<ibv_wc> completions_;
  bool running_ = false;
  std::optional<uint32_t> next_ping_qp_;  // the index of the QP that sends the next ping or echo
  uint64_t ping_time_ = 0;
  // On an adapter without RNR NAKs (iWARP), each empty message from the server gives the client this many
  // credits. It is 0 on other adapters.
  uint32_t credits_per_message_ = 0;
  uint64_t credited_ = 0;
  Stats stats_;
};

}  // namespace testrdma
