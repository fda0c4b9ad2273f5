#include "control.h"

#include "interrupt.h"
#include "prompt.h"

namespace testrdma {

using namespace std::chrono_literals;

void Control::drive() {
  if (!options_.sweep.empty()) return sweep();
  session_.prepare(options_.workload);
  if (options_.interactive) return prompt();
  run_once();
  conclude(summary());
}

void Control::run_once() {
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;
  const bool limited = options_.workload.iterations != 0;
  session_.start();
  const Clock::time_point end =
      Clock::now() + std::chrono::duration_cast<Clock::duration>(Seconds(options_.seconds));
  for (auto next_row = std::min(end, Clock::now() + 1s);;) {
    const Seconds left = next_row - Clock::now();
    if (!sleep_unless_interrupted(limited ? std::min<Seconds>(left, 20ms) : left)) break;
    if (limited && !session_.is_sending()) break;
    if (Clock::now() < next_row) continue;
    if (!show_progress() || next_row == end) break;
    next_row = std::min(end, next_row + 1s);
  }
  session_.stop();
}

void Control::sweep() {
  Json result{{"sweep", Json::array()}, {"errors", 0}};
  for (const uint32_t size : options_.sweep) {
    Workload workload = options_.workload;
    workload.size = size;
    dropped_before_ = tap_.dropped();
    try {
      session_.prepare(workload);
    } catch (const Failure& failure) {
      result.update({{"errors", 1}, {"error", failure.what()}});
      break;
    }
    run_once();
    const Json row = summary();
    if (!options_.json) print_sweep_row(row, result["sweep"].empty());
    result["sweep"].push_back(row);
    if (row.contains("error")) result.update({{"errors", row.at("errors")}, {"error", row.at("error")}});
    if (row.contains("error") || interrupted()) break;
  }
  conclude(result);
}

void Control::watch(std::future<void>& serving) {
  if (options_.interactive) {
    prompt();
    if (serving.wait_for(0s) == std::future_status::ready) serving.get();
    return;
  }
  while (serving.wait_for(1s) == std::future_status::timeout && !interrupted()) {
    try {
      // One-sided WRs give no completions at the server, which is told the result at the end.
      if (!summary().get<Workload>().one_sided()) show_progress();
    } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): the client has made no connections yet
    }
  }
  try {
    if (!interrupted()) serving.get();
  } catch (const Failure& failure) {
    if (!has_connections()) throw;
    client_failure_ = failure.what();
  }
  if (has_connections()) conclude(summary());
}

// A server has no connections until its client has asked for them.
bool Control::has_connections() {
  try {
    return !session_.summary().empty();
  } catch (const Failure&) {
    return false;
  }
}

Json Control::summary() {
  Json summary = session_.summary();
  if (const uint64_t dropped = tap_.dropped() - dropped_before_; dropped != 0)
    summary["drops"]["injected_loss"] = dropped;
  if (!client_failure_.empty() && summary.at("errors") == 0)
    summary.update({{"errors", 1}, {"error", client_failure_}});
  return summary;
}

// Prints a row of the table. Returns false once the run has had an error.
bool Control::show_progress() {
  const Json now = summary();
  if (!options_.json && options_.sweep.empty()) table_.print_row(now);
  return now.at("errors") == 0;
}

void Control::prompt() {
  if (!run_prompt(session_, [this] { return summary(); })) throw Failure("not all commands succeeded");
  tap_.flush();
}

void Control::conclude(Json result) {
  try {
    tap_.flush();
  } catch (const Failure& failure) {
    if (!result.contains("error")) result.update({{"errors", 1}, {"error", failure.what()}});
  }
  if (options_.json)
    print_json(result);
  else if (options_.sweep.empty())
    print_summary(result);
  std::fflush(stdout);
  if (result.contains("error")) throw RunFailure("{}", result.at("error").get<std::string>());
}

}  // namespace testrdma
