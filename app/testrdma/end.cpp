#include "end.h"

#include <arpa/inet.h>
#include <rte_cycles.h>

namespace testrdma {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ConnectionInfo, gid, lid, mtu, psn, qps, targets, srq, port, rd_atomic,
                                   address, rkey)

namespace {

double seconds_of(double ticks) { return ticks / static_cast<double>(rte_get_tsc_hz()); }

Json xstats_of(rdmapmd_device* device) {
  const int count = rdmapmd_xstats_get(device, nullptr, 0);
  check(count);
  std::vector<rdmapmd_xstat> xstats(static_cast<size_t>(count));
  check(rdmapmd_xstats_get(device, xstats.data(), static_cast<unsigned>(count)));
  Json json = Json::object();
  for (const auto& [name, value] : xstats) json[name] = value;
  return json;
}

}  // namespace

End::End(SharedDevice device, Traffic::Role role, unsigned lcores) : role_(role) {
  while (workers_.size() < lcores) workers_.emplace_back(device);
}

Rpc End::rpc() {
  return [this](const Json& request) {
    const std::scoped_lock lock(answering_);
    return answer(request);
  };
}

Json End::answer(const Json& request) {
  const std::string name = request.at("do");
  if (name == "counters") return counters();
  if (name == "device") return describe_device();
  if (name == "qp") return describe_qps();
  if (name == "srq") return describe_srq();
  if (name == "create") return create(request.at("workload"));
  if (name == "connect") {
    connect(request.at("peer"));
  } else if (name == "limit") {
    const ibv_srq_attr attr{.srq_limit = request.at("limit")};
    for_traffic(
        [&](Traffic& traffic) { check(rdmapmd_modify_srq(traffic.queues().srq(), &attr, IBV_SRQ_LIMIT)); });
  } else if (name == "start") {
    start();
  } else if (name == "send") {
    for_traffic(&Traffic::start_sending);
  } else if (name == "stop") {
    for_traffic(&Traffic::stop);
  } else if (name == "clear") {
    clear_stats();
  } else if (name == "rest") {
    set_busy(false);
    peer_counters_ = request.value("client", Json());
  } else if (name == "destroy") {
    destroy_traffic();
  } else {
    throw Failure("unknown request {:?}: use the same version of testrdma at both ends", name);
  }
  return Json::object();
}

void End::for_traffic(const std::function<void(Traffic&)>& job) {
  if (!workload_) throw Failure("there are no connections yet");
  for (size_t i = 0; i < workload_->lcores; ++i) workers_[i].call([&] { job(*workers_[i].traffic); });
}

void End::set_busy(bool busy) {
  for (Worker& worker : workers_) worker.call([&] { worker.busy = busy; });
}

void End::destroy_traffic() {
  workload_.reset();
  peer_counters_ = {};
  for (Worker& worker : workers_) worker.call([&] { worker.busy = false, worker.traffic.reset(); });
}

// The reply is the first lcore's ConnectionInfo, with those of the rest under "others".
Json End::create(const Workload& workload) {
  if (workload.lcores > workers_.size())
    throw Failure("{} lcores are asked for, and this end has {}", workload.lcores, workers_.size());
  destroy_traffic();
  std::vector<ConnectionInfo> infos;
  for (uint32_t i = 0; i < workload.lcores; ++i)
    workers_[i].call([&, &worker = workers_[i]] {
      worker.traffic = std::make_unique<Traffic>(worker.adapter, workload.share_of(i), role_);
      infos.push_back(worker.traffic->connection_info());
    });
  workload_ = workload;
  Json reply = infos.front();
  reply["others"] = std::vector(infos.begin() + 1, infos.end());
  return reply;
}

void End::connect(const Json& peer) {
  size_t index = 0;
  for_traffic([&](Traffic& traffic) {
    traffic.connect(index == 0 ? peer : peer.at("others").at(index - 1));
    ++index;
  });
}

void End::start() {
  for_traffic([](Traffic& traffic) { traffic.queues().finish_connecting(); });
  check(rdmapmd_xstats_reset(adapter().device.get()));
  set_busy(true);
  for_traffic(&Traffic::start);
}

void End::clear_stats() {
  for_traffic(&Traffic::clear_stats);
  check(rdmapmd_xstats_reset(adapter().device.get()));
  peer_counters_ = {};
}

Json End::counters() {
  Traffic::Stats all{.started = UINT64_MAX};
  uint64_t sent = 0, arrived = 0;
  bool sending = false;
  for_traffic([&](Traffic& traffic) {
    traffic.poll_events();
    const Traffic::Stats& stats = traffic.stats();
    all.started = std::min(all.started, stats.started);
    all.last_completion = std::max(all.last_completion, stats.last_completion);
    all.latency += stats.latency;
    if (all.errors == 0) all.first_error = stats.first_error;
    all.errors += stats.errors;
    all.srq_limit_events += stats.srq_limit_events;
    all.cleared += stats.cleared;
    sent += traffic.sent();
    arrived += traffic.arrived();
    sending |= traffic.is_sending();
  });
  const double micros_per_tick = seconds_of(1) * 1e6 / (workload_.value().pingpong() ? 2 : 1);
  Json latency{{"mean", all.latency.mean() * micros_per_tick}};
  for (const auto& [name, share] :
       {std::pair{"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"p999", 0.999}, {"max", 1.0}})
    latency[name] = all.latency.quantile(share) * micros_per_tick;
  return {{"workload", workload_.value()},
          {"sent", sent},
          {"received", arrived},
          {"messages", arrived - all.cleared},
          {"sending", sending},
          {"seconds", seconds_of(static_cast<double>(all.last_completion - all.started))},
          {"latency_us", latency},
          {"errors", all.errors},
          {"first_error", all.first_error},
          {"srq_limit_events", all.srq_limit_events},
          {"peer", peer_counters_},
          {"xstats", shares_device_ ? Json::object() : xstats_of(adapter().device.get())}};
}

Json End::describe_device() {
  ibv_port_attr port{};
  ibv_gid_entry gid{};
  check(rdmapmd_query_port(adapter().device.get(), 1, &port));
  check(rdmapmd_query_gid(adapter().device.get(), 1, 0, &gid));
  std::array<char, INET6_ADDRSTRLEN> text{};
  const ibv_device_attr& limits = adapter().info.attr;
  unsigned lcore = 0;
  call([&] { lcore = rte_lcore_id(); });
  return {{"driver", adapter().info.driver},
          {"gid", inet_ntop(AF_INET6, gid.gid.raw, text.data(), text.size())},
          {"port", ibv_port_state_str(port.state)},
          {"path_mtu", 128U << port.active_mtu},
          {"lcore", lcore},
          {"lcores", workers_.size()},
          {"socket", adapter().info.socket_id},
          {"max_qp", limits.max_qp},
          {"max_srq_wr", limits.max_srq_wr},
          {"max_sge", limits.max_sge}};
}

Json End::describe_qps() {
  constexpr std::array kStates{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  Json list = Json::array();
  for_traffic([&](Traffic& traffic) {
    for (size_t i = 0; i < traffic.queues().connection_info().qps.size(); ++i) {
      rdmapmd_qp* qp = traffic.queues().qp(i);
      ibv_qp_attr attr{};
      check(rdmapmd_query_qp(qp, &attr));
      const std::string_view error = rdmapmd_qp_error(qp);
      list.push_back(
          fmt::format("QP {:#08x}  {:5}  peer {:#08x}  mtu {}  send psn {:#08x}  receive psn {:#08x}{}{}",
                      rdmapmd_qp_num(qp), kStates.at(attr.qp_state), attr.dest_qp_num, 128U << attr.path_mtu,
                      attr.sq_psn, attr.rq_psn, error.empty() ? "" : "  failed at ", error));
    }
  });
  return list;
}

Json End::describe_srq() {
  ibv_srq_attr attr{};
  uint64_t limit_events = 0;
  for_traffic([&](Traffic& traffic) {
    check(rdmapmd_query_srq(traffic.queues().srq(), &attr));
    traffic.poll_events();
    limit_events += traffic.stats().srq_limit_events;
  });
  return {{"max_wr", attr.max_wr},
          {"max_sge", attr.max_sge},
          {"limit", attr.srq_limit},
          {"limit_events", limit_events},
          {"fed_by", workload_.value().mempool ? "a mempool" : "posts"}};
}

}  // namespace testrdma
