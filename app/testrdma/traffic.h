#pragma once

#include <optional>

#include "histogram.h"
#include "receiver.h"
#include "sender.h"

namespace testrdma {

// One lcore's data path for a workload. The client streams or pings. The server receives, echoes, or streams
// too.
class Traffic {
 public:
  enum class Role : uint8_t { client, server };

  struct Stats {
    uint64_t started = 0;  // in TSC ticks, as are the next two
    uint64_t last_completion = 0;
    Histogram latency;  // round trips in pingpong, and otherwise from post to completion
    uint64_t errors = 0;
    std::string first_error;
    uint64_t srq_limit_events = 0;
    uint64_t cleared = 0;  // arrived() when the statistics were last cleared
  };

  Traffic(const Adapter& adapter, const Workload& workload, Role role);

  [[nodiscard]] ConnectionInfo connection_info() const;
  void connect(const ConnectionInfo& peer);
  // The server of a bidirectional run waits for start_sending(), so that the client is ready to receive.
  void start();
  void start_sending();
  // Stops sending. Messages in flight still arrive.
  void stop();
  // One iteration of the lcore's loop.
  void step();
  void poll_events();
  // Starts the measurement anew. Errors are kept.
  void clear_stats();

  [[nodiscard]] const Stats& stats() const { return stats_; }
  [[nodiscard]] uint64_t sent() const { return sender_.sent(); }
  // The messages that this end knows to have arrived: those that it has received, or its one-sided WRs that
  // are complete.
  [[nodiscard]] uint64_t arrived() const { return one_sided_ ? sender_.completed() : receiver_.received(); }
  [[nodiscard]] bool is_sending() const {
    return (!echoes_ && sender_.has_work()) || sender_.awaits_completions();
  }
  Queues& queues() { return queues_; }

 private:
  void on_completion(const ibv_wc& wc);
  void on_message(const ibv_wc& wc);
  void on_failed_wr(const ibv_wc& wc);
  void set_up_credits();
  void give_credits();
  void ping_again_if_lost();
  void on_error(const std::string& what);

  const Workload workload_;
  const bool client_;
  const bool pingpong_;
  const bool echoes_ = pingpong_ && !client_;
  Pattern pattern_;
  std::optional<OneSided> one_sided_;
  Queues queues_;
  Sender sender_;
  Receiver receiver_;
  std::vector<ibv_wc> completions_;
  std::optional<uint32_t> next_ping_qp_;  // the index of the QP that sends the next ping or echo
  uint64_t ping_time_ = 0;
  // On an adapter without RNR NAKs (iWARP), a receiver gives credits, in messages that have another size than
  // the workload's. This is the number of credits in one such message. It is 0 on other adapters.
  uint32_t credits_per_message_ = 0;
  uint32_t credits_in_flight_ = 0;
  uint64_t credited_ = 0;
  Stats stats_;
};

}  // namespace testrdma
