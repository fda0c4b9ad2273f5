#pragma once

#include <optional>

#include "end.h"

namespace testrdma {

// Drives a run's two ends from the control thread.
class Session {
 public:
  // With --server, `client` is null: the session can report on the run, but the remote client drives it.
  Session(Rpc client, Rpc server) : client_(std::move(client)), server_(std::move(server)) {}

  // Makes new queues at both ends, on as many lcores as both have, and connects them.
  void prepare(Workload workload);
  void start();
  // Stops sending, and waits until all messages have arrived or no more will.
  void stop();
  void clear_stats() const { std::ignore = ask_all("clear"); }
  // Whether messages remain to be sent. Without --iterations that holds until stop(), or an error.
  [[nodiscard]] bool is_sending() const;
  void set_srq_limit(uint32_t limit);

  [[nodiscard]] bool running() const { return state_ == State::running; }
  [[nodiscard]] const Workload& workload() const { return workload_; }

  // Sends a request to both ends, and returns the replies under the keys "client" and "server".
  [[nodiscard]] Json ask_all(const std::string& request) const;
  // The results of the run so far. doc/testrdma.md lists the keys.
  [[nodiscard]] Json summary() const;

 private:
  enum class State : uint8_t { unprepared, prepared, running, stopped };

  void require_client() const;
  void await_arrivals() const;
  void count_missing(const Json& ends, Json& summary) const;

  Rpc client_;
  Rpc server_;
  Workload workload_;
  uint32_t srq_limit_ = 0;
  State state_ = State::unprepared;
};

}  // namespace testrdma
