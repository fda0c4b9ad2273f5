#include "end.h"

#include <arpa/inet.h>
#include <poll.h>
#include <rte_cycles.h>

namespace testrdma {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ConnectionInfo, gid, lid, mtu, psn, qps, targets, srq, port)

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

void sleep_until_due(rdmapmd_group* group) {
  constexpr int64_t kLongestNs = 1'000'000;  // so that requests are answered promptly
  rdmapmd_wait wait{};
  rdmapmd_prepare_wait(group, &wait);
  pollfd descriptor{.fd = wait.fd, .events = POLLIN};
  const timespec timeout{.tv_nsec = wait.timeout_ns < 0 ? kLongestNs : std::min(wait.timeout_ns, kLongestNs)};
  ppoll(&descriptor, 1, &timeout, nullptr);
}

}  // namespace

// Between runs the lcore sleeps, but goes on answering ARP.
void End::run() {
  while (!quit_) {
    if (busy_) {
      while (job_.load(std::memory_order_relaxed) == nullptr) traffic_->step();
    } else {
      rdmapmd_progress(adapter_.group.get());
      sleep_until_due(adapter_.group.get());
    }
    if (auto* job = job_.exchange(nullptr)) std::packaged_task(std::move(*job))();
  }
}

void End::call(std::function<void()> job) {
  const std::scoped_lock lock(caller_);
  std::packaged_task<void()> task(std::move(job));
  std::future<void> done = task.get_future();
  job_ = &task;
  done.get();
}

Rpc End::rpc() {
  return [this](const Json& request) {
    Json reply;
    call([&] { reply = answer(request); });
    return reply;
  };
}

Json End::answer(const Json& request) {
  const std::string name = request.at("do");
  if (name == "counters") return counters();
  if (name == "device") return describe_device();
  if (name == "qp") return describe_qps();
  if (name == "srq") return describe_srq();
  if (name == "create") {
    busy_ = false;
    traffic_.reset();
    traffic_ = std::make_unique<Traffic>(adapter_, request.at("workload").get<Workload>(), role_);
    return traffic_->queues().connection_info();
  }
  if (name == "connect") {
    traffic().queues().connect(request.at("peer").get<ConnectionInfo>());
  } else if (name == "limit") {
    const ibv_srq_attr attr{.srq_limit = request.at("limit")};
    check(rdmapmd_modify_srq(traffic().queues().srq(), &attr, IBV_SRQ_LIMIT));
  } else if (name == "start") {
    check(rdmapmd_xstats_reset(adapter_.device.get()));
    traffic().start();
    busy_ = true;
  } else if (name == "stop") {
    traffic().stop();
  } else if (name == "rest") {
    busy_ = false;
  } else {
    throw Failure("unknown request {:?}: use the same version of testrdma at both ends", name);
  }
  return Json::object();
}

Traffic& End::traffic() {
  if (!traffic_) throw Failure("there are no connections yet");
  return *traffic_;
}

Json End::counters() {
  traffic().poll_events();
  const Traffic::Stats& stats = traffic_->stats();
  const double micros_per_tick = seconds_of(1) * 1e6 / (traffic_->workload().pingpong() ? 2 : 1);
  Json latency{{"mean", stats.latency.mean() * micros_per_tick}};
  for (const auto& [name, share] :
       {std::pair{"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"p999", 0.999}, {"max", 1.0}})
    latency[name] = stats.latency.quantile(share) * micros_per_tick;
  return {{"workload", traffic_->workload()},
          {"sent", traffic_->sent()},
          {"received", traffic_->received()},
          {"seconds", seconds_of(static_cast<double>(stats.last_arrival - stats.started))},
          {"latency_us", latency},
          {"errors", stats.errors},
          {"first_error", stats.first_error},
          {"srq_limit_events", stats.srq_limit_events},
          {"xstats", shares_device_ ? Json::object() : xstats_of(adapter_.device.get())}};
}

Json End::describe_device() const {
  ibv_port_attr port{};
  ibv_gid_entry gid{};
  check(rdmapmd_query_port(adapter_.device.get(), 1, &port));
  check(rdmapmd_query_gid(adapter_.device.get(), 1, 0, &gid));
  std::array<char, INET6_ADDRSTRLEN> text{};
  const ibv_device_attr& limits = adapter_.info.attr;
  return {{"driver", adapter_.info.driver},
          {"gid", inet_ntop(AF_INET6, gid.gid.raw, text.data(), text.size())},
          {"port", ibv_port_state_str(port.state)},
          {"path_mtu", 128U << port.active_mtu},
          {"lcore", rte_lcore_id()},
          {"socket", adapter_.info.socket_id},
          {"max_qp", limits.max_qp},
          {"max_srq_wr", limits.max_srq_wr},
          {"max_sge", limits.max_sge}};
}

Json End::describe_qps() {
  constexpr std::array kStates{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  Json list = Json::array();
  for (uint32_t i = 0; i < traffic().workload().qps; ++i) {
    ibv_qp_attr attr{};
    check(rdmapmd_query_qp(traffic_->queues().qp(i), &attr));
    list.push_back(
        fmt::format("QP {:#08x}  {:5}  peer {:#08x}  mtu {}  send psn {:#08x}  receive psn {:#08x}",
                    rdmapmd_qp_num(traffic_->queues().qp(i)), kStates.at(attr.qp_state), attr.dest_qp_num,
                    128U << attr.path_mtu, attr.sq_psn, attr.rq_psn));
  }
  return list;
}

Json End::describe_srq() {
  ibv_srq_attr attr{};
  check(rdmapmd_query_srq(traffic().queues().srq(), &attr));
  traffic_->poll_events();
  return {{"max_wr", attr.max_wr},
          {"max_sge", attr.max_sge},
          {"limit", attr.srq_limit},
          {"limit_events", traffic_->stats().srq_limit_events},
          {"fed_by", traffic_->workload().mempool ? "a mempool" : "posts"}};
}

}  // namespace testrdma
