#pragma once

#include <optional>

#include "end.h"

namespace testrdma {

// Drives a run's two ends from the control thread.
class Session {
 public:
  // A server alone has no `client`: it can be watched, but it is driven from the far end.
  Session(Ask client, Ask server) : client_(std::move(client)), server_(std::move(server)) {}

  // Makes new queues at both ends, and connects them.
  void prepare(const Workload& workload);
  void start();
  // Returns when all that was sent has arrived, or no more of it will.
  void stop();
  void set_srq_limit(uint32_t limit);

  [[nodiscard]] bool running() const { return state_ == State::running; }
  [[nodiscard]] const Workload& workload() const { return workload_; }

  // Each end's answer to a request, under the end's name.
  [[nodiscard]] Json ask_all(const std::string& request) const;
  // The run so far. doc/testrdma.md has the keys.
  [[nodiscard]] Json summary() const;

 private:
  enum class State : uint8_t { unprepared, prepared, running, stopped };

  void require_client() const;

  Ask client_;
  Ask server_;
  Workload workload_;
  uint32_t srq_limit_ = 0;
  State state_ = State::unprepared;
};

}  // namespace testrdma
