#include "report.h"

namespace testrdma {
namespace {

uint64_t total_drops(const Json& summary) {
  uint64_t total = 0;
  for (const Json& count : summary.at("drops")) total += count.get<uint64_t>();
  return total;
}

std::string describe(const Workload& workload, std::string_view sizes) {
  const bool one = workload.qps == 1;
  const char* type = workload.xrc ? "XRC " : workload.uc ? "UC " : workload.ud ? "UD " : "";
  std::string text = fmt::format("{} of {} messages on {} {}{}{}", workload.mode, sizes, workload.qps, type,
                                 workload.ud ? "QP" : "connection", one ? "" : "s");
  if (!workload.one_sided()) text += workload.mempool ? " into one mempool-fed SRQ" : " into one SRQ";
  if (workload.lcores > 1)
    text += fmt::format("{} {} lcores", workload.one_sided() ? " of" : " for each of", workload.lcores);
  if (workload.bidirectional) text += ", both ways";
  if (workload.verify) text += ", every byte checked";
  return text;
}

const char* latency_kind(const Workload& workload) {
  return workload.pingpong() ? "one way" : "post to completion";
}

}  // namespace

void RateTable::print_row(const Json& summary) {
  const Workload workload = summary;
  if (previous_.is_null() || summary.at("size") != previous_.at("size") ||
      summary.at("messages") < previous_.at("messages")) {
    previous_ = Json::object();
    fmt::print("{}\n\n{:>8} {:>14} {:>10} {:>12} {:>10} {:>8}\n",
               describe(workload, fmt::format("{} B", workload.size)), "seconds", "M messages/s", "Gb/s",
               "retransmits", "drops", "errors");
  }
  const auto change = [&](const char* key) {
    return summary.at(key).get<double>() - previous_.value(key, 0.0);
  };
  const double rate = change("seconds") > 0 ? change("messages") / change("seconds") : 0;
  fmt::print("{:8.1f} {:14.3f} {:10.3f} {:12} {:10} {:8}\n", summary.at("seconds").get<double>(), rate / 1e6,
             rate * workload.size * 8e-9, summary.at("retransmits").get<uint64_t>(), total_drops(summary),
             summary.at("errors").get<uint64_t>());
  std::fflush(stdout);
  previous_ = summary;
}

void print_sweep_row(const Json& summary, bool is_first) {
  const Workload workload = summary;
  if (is_first)
    fmt::print("{}\nlatency is {}\n\n{:>10} {:>12} {:>14} {:>10} {:>10} {:>10} {:>10} {:>12} {:>8}\n",
               describe(workload, "ever larger"), latency_kind(workload), "bytes", "messages", "M messages/s",
               "Gb/s", "mean us", "p50 us", "p99 us", workload.unreliable() ? "lost" : "retransmits",
               "errors");
  const auto number = [&](const char* pointer) {
    return summary.at(Json::json_pointer(pointer)).get<double>();
  };
  fmt::print("{:10} {:12.0f} {:14.3f} {:10.3f} {:10.2f} {:10.2f} {:10.2f} {:12.0f} {:8.0f}\n", workload.size,
             number("/messages"), number("/msgs_per_s") / 1e6, number("/gbit_per_s"),
             number("/latency_us/mean"), number("/latency_us/p50"), number("/latency_us/p99"),
             number(workload.unreliable() ? "/lost" : "/retransmits"), number("/errors"));
  std::fflush(stdout);
}

void print_json(const Json& value) {
  fmt::print("{}\n", value.dump(-1, ' ', false, Json::error_handler_t::replace));
}

void print_summary(const Json& summary) {
  const Workload workload = summary;
  const auto number = [&](const char* pointer) {
    return summary.at(Json::json_pointer(pointer)).get<double>();
  };
  fmt::print("\nreceived      {:.0f} messages in {:.2f} s\n", number("/messages"), number("/seconds"));
  fmt::print("rate          {:.3f} M messages/s, {:.3f} Gb/s of payload\n", number("/msgs_per_s") / 1e6,
             number("/gbit_per_s"));
  if (number("/latency_us/max") > 0)
    fmt::print(
        "latency, us   mean {:.2f}  p50 {:.2f}  p90 {:.2f}  p99 {:.2f}  p99.9 {:.2f}  max {:.2f}  ({})\n",
        number("/latency_us/mean"), number("/latency_us/p50"), number("/latency_us/p90"),
        number("/latency_us/p99"), number("/latency_us/p999"), number("/latency_us/max"),
        latency_kind(workload));
  fmt::print("retransmits   {:.0f}\nRNR NAKs      {:.0f}\n", number("/retransmits"), number("/rnr_naks"));
  fmt::print("drops         {}\n", total_drops(summary));
  for (const auto& [cause, count] : summary.at("drops").items())
    fmt::print("  {:26}{}\n", cause, count.get<uint64_t>());
  if (summary.contains("lost")) fmt::print("lost          {:.0f}\n", number("/lost"));
  fmt::print("errors        {:.0f}\n", number("/errors"));
}

}  // namespace testrdma
