#pragma once

#include "report.h"
#include "session.h"
#include "tap.h"

namespace testrdma {

// A run's failure that its printed summary already reports.
class RunFailure : public Failure {
 public:
  using Failure::Failure;
};

// The control thread: it starts and stops runs, and prints the progress and the summary.
class Control {
 public:
  Control(const Options& options, Tap& tap, Session session)
      : options_(options), tap_(tap), session_(std::move(session)) {}

  void drive();
  // For --server: reports on the run that a remote client drives. `serving` is ready when the client leaves.
  void watch(std::future<void>& serving);

 private:
  void run_once();
  void sweep();
  bool has_connections();
  Json summary();
  bool show_progress();
  void prompt();
  void conclude(Json result);

  const Options& options_;
  Tap& tap_;
  Session session_;
  RateTable table_;
  uint64_t dropped_before_ = tap_.dropped();
  std::string client_failure_;
};

}  // namespace testrdma
