#include "rig.h"

#include <thread>

namespace bench {

using testrdma::End;
using testrdma::Json;

Rig::Rig(End& client, End& server, double seconds)
    : client_(client), server_(server), seconds_(seconds), session_(client.way(), server.way()) {}

double Rig::run_rdma(const testrdma::Workload& workload) {
  session_.prepare(workload);
  session_.start();
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds_));
  session_.stop();
  const Json summary = session_.summary();
  if (summary.contains("error")) throw testrdma::Failure("{}", summary.at("error").get<std::string>());
  return summary.at("msgs_per_s");
}

double Rig::run_raw(uint32_t size, bool pingpong) {
  RawLink::Run run{size, pingpong, seconds_};
  uint64_t received = 0;
  on_both([&] { raw_->near_end(run); }, [&] { received = raw_->far_end(run); });
  return static_cast<double>(received) / seconds_;
}

double Rig::crossing_ns() {
  constexpr uint32_t kWarmUp = 1000;
  constexpr uint32_t kCrossings = 40'000;
  alignas(64) std::atomic<uint32_t> turn = 0;
  const auto rally = [&turn](uint32_t first, uint32_t end) {
    for (uint32_t mine = first; mine < end; mine += 2) {
      while (turn.load(std::memory_order_acquire) != mine) {
      }
      turn.store(mine + 1, std::memory_order_release);
    }
  };
  std::chrono::duration<double, std::nano> elapsed{};
  on_both(
      [&] {
        rally(0, kWarmUp);
        const auto start = std::chrono::steady_clock::now();
        rally(kWarmUp, kWarmUp + kCrossings);
        elapsed = std::chrono::steady_clock::now() - start;
      },
      [&] { rally(1, kWarmUp + kCrossings); });
  return elapsed.count() / kCrossings;
}

// Neither begins before both are awake.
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
