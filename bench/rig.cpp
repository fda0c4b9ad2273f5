#include "rig.h"

#include <malloc.h>
#include <thread>
#include "testrdma/eal.h"

namespace bench {

using testrdma::End;
using testrdma::Json;
using testrdma::Queues;
using testrdma::Traffic;

namespace {

double seconds_since(uint64_t tick) {
  return static_cast<double>(rte_rdtsc() - tick) / static_cast<double>(rte_get_tsc_hz());
}

double bytes_in_use() {
  rte_malloc_socket_stats eal{};
  rte_malloc_get_socket_stats(static_cast<int>(rte_socket_id()), &eal);
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<double>(eal.heap_allocsz_bytes + heap.uordblks + heap.hblkhd);
}

}  // namespace

Rig::Rig(End& client, End& server, double seconds)
    : client_(client), server_(server), seconds_(seconds), session_(client.rpc(), server.rpc()) {
  for (const std::string& devargs : testrdma::make_ring_pair("queues", 2))
    groups_.emplace_back(testrdma::open_device(devargs));
  for (size_t end = 0; end < 2; ++end) groups_.emplace_back(groups_[end].device);
  for (const std::string& devargs : testrdma::make_ring_pair("attached"))
    zero_copy_.emplace_back(testrdma::open_device(devargs + ",zero_copy=1"));
}

Rig::~Rig() {
  while (!groups_.empty()) groups_.pop_back();
}

double Rig::run_rdma(const testrdma::Workload& workload) {
  session_.prepare(workload);
  session_.start();
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds_));
  session_.stop();
  const Json summary = session_.summary();
  if (summary.contains("error")) throw testrdma::Failure("{}", summary.at("error").get<std::string>());
  return summary.at("msgs_per_s");
}

double Rig::run_zero_copy(const testrdma::Workload& workload) {
  Traffic client(zero_copy_[0], workload, Traffic::Role::client),
      server(zero_copy_[1], workload, Traffic::Role::server);
  client.connect(server.connection_info());
  server.connect(client.connection_info());
  std::atomic<bool> over = false;
  double elapsed = 0;
  on_both(
      [&] {
        const uint64_t start = rte_rdtsc();
        for (client.start(); seconds_since(start) < seconds_;) client.step();
        for (client.stop(); client.is_sending() && client.stats().errors == 0;) client.step();
        elapsed = seconds_since(start);
        // The port must free its zero-copy mbufs before the memory that they refer to can be deregistered.
        while (seconds_since(start) < elapsed + 0.002) client.step();
        over = true;
      },
      [&] {
        for (server.start(); !over.load(std::memory_order_relaxed);) server.step();
      });
  if (client.stats().errors + server.stats().errors != 0) throw testrdma::Failure("a WR failed");
  return static_cast<double>(server.arrived()) / elapsed;
}

double Rig::run_groups(size_t lcores) {
  std::array<double, 2> rates{};
  const auto stream = [&](size_t lcore) {
    if (lcore >= lcores) return;
    Traffic client(groups_[2 * lcore], {}, Traffic::Role::client),
        server(groups_[2 * lcore + 1], {}, Traffic::Role::server);
    client.connect(server.connection_info());
    server.connect(client.connection_info());
    client.start(), server.start();
    const uint64_t start = rte_rdtsc();
    while (seconds_since(start) < seconds_) client.step(), server.step();
    rates[lcore] = client.stats().errors + server.stats().errors == 0
                       ? static_cast<double>(server.arrived()) / seconds_
                       : NAN;
  };
  on_both([&] { stream(0); }, [&] { stream(1); });
  return rates[0] + rates[1];
}

Rig::Cost Rig::make_qps(uint32_t count) {
  constexpr uint32_t kDepth = 32, kWqeSize = 64;
  Cost cost{};
  client_.call([&] {
    const testrdma::Adapter& adapter = client_.adapter();
    const Queues shared(adapter, {}, false);
    std::vector<testrdma::Owned<rdmapmd_qp, rdmapmd_destroy_qp>> qps(count);
    ibv_qp_attr attr{.path_mtu = IBV_MTU_4096,
                     .dest_qp_num = 5,
                     .ah_attr = {.grh = {.dgid = std::bit_cast<ibv_gid>(shared.connection_info().gid)},
                                 .is_global = 1,
                                 .port_num = 1},
                     .port_num = 1};
    ++attr.ah_attr.grh.dgid.raw[15];
    const double bare = bytes_in_use();
    const testrdma::Owned<void, rte_free> send_queue(
        rte_malloc(nullptr, size_t{kDepth} * kWqeSize, kWqeSize));
    const double before = bytes_in_use();
    const uint64_t start = rte_rdtsc();
    for (auto& qp : qps) {
      rdmapmd_qp_init init{.size = sizeof init,
                           .pd = adapter.pd.get(),
                           .type = IBV_QPT_RC,
                           .send_cq = shared.cq(),
                           .recv_cq = shared.cq(),
                           .srq = shared.srq(),
                           .cap = {.max_send_wr = kDepth, .max_send_sge = 1}};
      qp.reset(testrdma::check(rdmapmd_create_qp(adapter.group.get(), &init)));
      testrdma::bring_up(qp.get(), attr);
    }
    cost = {seconds_since(start), (bytes_in_use() - before) / count - (before - bare)};
  });
  return cost;
}

double Rig::run_raw(uint32_t size, bool pingpong) {
  uint64_t most = 0;
  for (const bool tuned : {false, true}) {
    RawLink::Run run{size, pingpong, seconds_, tuned};
    on_both([&] { raw_->run_sender(run); }, [&] { most = std::max(most, raw_->run_receiver(run)); });
  }
  return static_cast<double>(most) / seconds_;
}

double Rig::crossing_ns() {
  constexpr uint32_t kWarmUp = 1000;
  constexpr uint32_t kCrossings = 40'000;
  alignas(64) std::atomic<uint32_t> turn = 0;
  const auto ping_pong = [&turn](uint32_t first, uint32_t end) {
    for (uint32_t mine = first; mine < end; mine += 2) {
      while (turn.load(std::memory_order_acquire) != mine) {
      }
      turn.store(mine + 1, std::memory_order_release);
    }
  };
  std::chrono::duration<double, std::nano> elapsed{};
  on_both(
      [&] {
        ping_pong(0, kWarmUp);
        const auto start = std::chrono::steady_clock::now();
        ping_pong(kWarmUp, kWarmUp + kCrossings);
        elapsed = std::chrono::steady_clock::now() - start;
      },
      [&] { ping_pong(1, kWarmUp + kCrossings); });
  return elapsed.count() / kCrossings;
}

// Runs one job on each lcore. Neither begins before both lcores are awake.
void Rig::on_both(const std::function<void()>& first, const std::function<void()>& second) {
  std::atomic<int> ready = 0;
  const auto together = [&ready](End& end, const std::function<void()>& job) {
    end.call([&] {
      for (++ready; ready < 2;) std::this_thread::yield();
      job();
    });
  };
  auto other = std::async(std::launch::async, [&] { together(server_, second); });
  together(client_, first);
  other.get();
}

}  // namespace bench
