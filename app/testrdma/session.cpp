#include "session.h"

#include <thread>

#include "interrupt.h"

namespace testrdma {
namespace {

using namespace std::chrono_literals;

uint64_t sum_of(const Json& ends, const std::string& pointer) {
  uint64_t sum = 0;
  for (const Json& end : ends) sum += end.value(Json::json_pointer(pointer), uint64_t{0});
  return sum;
}

Json drops_of(const Json& ends) {
  Json drops = Json::object();
  for (const Json& end : ends)
    for (const auto& [name, count] : end.at("xstats").items())
      if (name.find("_drop_") != std::string::npos && count != 0)
        drops[name] = sum_of(ends, "/xstats/" + name);
  return drops;
}

}  // namespace

void Session::prepare(const Workload& workload) {
  require_client();
  workload.validate();
  state_ = State::unprepared;
  const Json create{{"do", "create"}, {"workload", workload}};
  const Json client = client_(create);
  const Json server = server_(create);
  client_({{"do", "connect"}, {"peer", server}});
  server_({{"do", "connect"}, {"peer", client}});
  workload_ = workload;
  state_ = State::prepared;
}

void Session::start() {
  if (state_ != State::prepared) prepare(workload_);
  if (srq_limit_ != 0) server_({{"do", "limit"}, {"limit", std::exchange(srq_limit_, 0)}});
  server_({{"do", "start"}});
  client_({{"do", "start"}});
  state_ = State::running;
}

void Session::stop() {
  // This is longer than ARP and all retransmissions take, so that a dead peer shows as a completion error.
  const auto timeout = 5s + 32 * 4096ns * (int64_t{1} << workload_.timeout);
  client_({{"do", "stop"}});
  uint64_t frames = 0;
  for (auto last_change = std::chrono::steady_clock::now();
       std::chrono::steady_clock::now() - last_change < (interrupted() ? 2s : timeout);) {
    std::this_thread::sleep_for(2ms);
    const Json ends = ask_all("counters");
    const uint64_t expected = ends["client"]["sent"].get<uint64_t>() * (workload_.pingpong() ? 2 : 1);
    if (sum_of(ends, "/received") >= expected || sum_of(ends, "/errors") != 0) break;
    const uint64_t now = sum_of(ends, "/xstats/rx_frames");
    if (std::exchange(frames, now) != now) last_change = std::chrono::steady_clock::now();
  }
  client_({{"do", "rest"}});
  server_({{"do", "rest"}});
  state_ = State::stopped;
}

// The next run has a new SRQ, so a limit that is set between runs is kept for it.
void Session::set_srq_limit(uint32_t limit) {
  server_({{"do", "limit"}, {"limit", limit}});
  srq_limit_ = running() ? 0 : limit;
}

void Session::require_client() const {
  if (!client_) throw Failure("the client drives the run: give this command there");
}

Json Session::ask_all(const std::string& request) const {
  Json answers;
  if (client_) answers["client"] = client_({{"do", request}});
  answers["server"] = server_({{"do", request}});
  return answers;
}

Json Session::summary() const {
  const Json ends = ask_all("counters");
  const Json& server = ends.at("server");
  const Workload workload = server.at("workload");
  const uint64_t messages = server.at("received");
  const double seconds = server.at("seconds");
  const double rate = seconds > 0 ? static_cast<double>(messages) / seconds : 0;
  const Json latency = ends.value("client", server).at("latency_us");

  Json summary = workload;
  summary.update({{"messages", messages},
                  {"seconds", seconds},
                  {"msgs_per_s", rate},
                  {"gbit_per_s", rate * workload.size * 8e-9},
                  {"one_way_us", workload.pingpong() ? latency.at("mean").get<double>() : 0.0},
                  {"latency_us", latency},
                  {"retransmits", sum_of(ends, "/xstats/tx_retransmits")},
                  {"rnr_naks", sum_of(ends, "/xstats/tx_rnr_naks")},
                  {"srq_limit_events", server.at("srq_limit_events")},
                  {"drops", drops_of(ends)},
                  {"errors", sum_of(ends, "/errors")}});
  for (const auto& [name, end] : ends.items())
    if (end.at("errors") != 0)
      summary["error"] = fmt::format("{}: {}", name, end.at("first_error").get<std::string>());

  const uint64_t sent = sum_of(ends, "/sent");
  if (const uint64_t received = sum_of(ends, "/received");
      state_ == State::stopped && summary["errors"] == 0 && sent != received)
    summary.update(
        {{"errors", 1}, {"error", fmt::format("{} messages were sent, and {} arrived", sent, received)}});
  return summary;
}

}  // namespace testrdma
