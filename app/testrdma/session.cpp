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

bool any_is_sending(const Json& ends) {
  return std::ranges::any_of(ends, [](const Json& end) { return end.value("sending", false); });
}

// A send counts where it is received, and a one-sided WR where it completes. A limited run may be short, so
// it is timed by the client, whose clock does not include the wait for the other end to start.
std::pair<uint64_t, double> messages_and_seconds(const Json& ends, const Workload& workload) {
  const Json& server = ends.at("server");
  const Json client = ends.value("client", server.value("peer", Json()));
  if (client.is_null()) return {server.at("messages"), server.at("seconds")};
  const uint64_t at_client = workload.pingpong() ? 0 : client.at("messages").get<uint64_t>();
  const double by_client = client.at("seconds"), by_server = server.at("seconds");
  const double seconds = workload.bidirectional                             ? std::max(by_client, by_server)
                         : workload.one_sided() || workload.iterations != 0 ? by_client
                                                                            : by_server;
  return {server.at("messages").get<uint64_t>() + at_client, seconds};
}

}  // namespace

void Session::prepare(Workload workload) {
  require_client();
  workload.lcores = workload.qps_given ? std::max(workload.qps, 1U) : UINT32_MAX;
  for (const Json& end : ask_all("device"))
    workload.lcores = std::min(workload.lcores, end.value("lcores", 1U));
  if (!workload.qps_given) workload.qps = std::max(workload.qps, workload.lcores);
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
  if (workload_.bidirectional) server_({{"do", "send"}});
  state_ = State::running;
}

bool Session::is_sending() const { return any_is_sending(ask_all("counters")); }

void Session::stop() {
  std::ignore = ask_all("stop");
  await_arrivals();
  const Json client = client_({{"do", "counters"}});
  client_({{"do", "rest"}});
  server_(
      {{"do", "rest"}, {"client", {{"messages", client.at("messages")}, {"seconds", client.at("seconds")}}}});
  state_ = State::stopped;
}

void Session::await_arrivals() const {
  using Clock = std::chrono::steady_clock;
  // This is longer than ARP and all retransmissions take, so that a dead peer shows as a completion error.
  const Clock::duration timeout = 5s + 32 * 4096ns * (int64_t{1} << workload_.timeout);
  uint64_t progress = 0;
  for (auto last_change = Clock::now();;) {
    std::this_thread::sleep_for(2ms);
    const Json ends = ask_all("counters");
    const uint64_t received = sum_of(ends, "/received");
    const uint64_t expected =
        workload_.pingpong() ? 2 * ends["client"]["sent"].get<uint64_t>() : sum_of(ends, "/sent");
    const bool sending = any_is_sending(ends);
    if ((received >= expected && !sending) || sum_of(ends, "/errors") != 0) return;
    const uint64_t now = sum_of(ends, "/xstats/rx_frames") + received;
    if (std::exchange(progress, now) != now) last_change = Clock::now();
    if (Clock::now() - last_change > (workload_.unreliable() && !sending ? 500ms
                                      : interrupted()                    ? 2s
                                                                         : timeout))
      return;
  }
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
  const auto [messages, seconds] = messages_and_seconds(ends, workload);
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
  if (state_ == State::stopped) count_missing(ends, summary);
  return summary;
}

// UC and UD may lose messages, but a run in which nothing arrives has failed.
void Session::count_missing(const Json& ends, Json& summary) const {
  const uint64_t sent = sum_of(ends, "/sent"), received = sum_of(ends, "/received");
  if (workload_.unreliable()) summary["lost"] = sent - std::min(sent, received);
  const bool may_be_lost = workload_.unreliable() && received != 0 && received < sent;
  if (summary["errors"] == 0 && sent != received && !may_be_lost)
    summary.update(
        {{"errors", 1}, {"error", fmt::format("{} messages were sent, and {} arrived", sent, received)}});
}

}  // namespace testrdma
