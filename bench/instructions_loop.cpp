// The loop whose instructions bench/instructions_bench counts with callgrind: one lcore at both ends of two
// ring ports, with bursts of 32 messages of 64 B, of which one in 16 is signaled. It prints the number of
// messages that callgrind measured.
//
// usage: instructions_loop send|write QPS
#include <valgrind/callgrind.h>

#include <algorithm>

#include "testrdma/eal.h"
#include "testrdma/queues.h"

namespace bench {
namespace {

using namespace testrdma;

constexpr uint16_t kBurst = 32, kSize = 64;
constexpr unsigned kWarmUp = 200, kBursts = 1000;

class Loop {
 public:
  explicit Loop(const Workload& workload) : workload_(workload) {
    client_.connect(server_.connection_info());
    server_.connect(client_.connection_info());
    for (size_t i = 0; i < kBurst; ++i) {
      from_sges_[i] = from_.sge(i * kSize, kSize);
      to_sges_[i] = to_.sge(i * kSize, kSize);
      receives_[i] = {.sg_list = &to_sges_[i], .num_sge = 1};
      sends_[i] = {.sg_list = &from_sges_[i],
                   .num_sge = 1,
                   .opcode = writes_ ? IBV_WR_RDMA_WRITE : IBV_WR_SEND,
                   .send_flags = i % 16 == 15 ? unsigned{IBV_SEND_SIGNALED} : 0,
                   .wr = {.rdma = {to_sges_[i].addr, to_.rkey()}}};
    }
    for (size_t i = 0; i < qps_.size(); ++i) qps_[i] = client_.qp(i % workload.qps);
    replenish(kBurst);
  }

  // Posts a burst, and polls both ends until its two signaled WRs are complete.
  void run_burst() {
    post();
    for (unsigned completed = 0; completed < kBurst / 16; completed += poll(client_))
      replenish(poll(server_));
  }
  [[nodiscard]] bool has_delivered(uint64_t messages) const {
    return writes_ || received_ == kBurst + messages;
  }

 private:
  // With 32 QPs, their order rotates from burst to burst, so that each QP signals one WR in 16.
  void post() {
    unsigned posted = 0;
    if (workload_.qps == 1)
      posted = rdmapmd_post_send(client_.qp(0), sends_.data(), kBurst, 0);
    else
      for (rdmapmd_qp* const* next_qps = &qps_[turn_ % kBurst]; const ibv_send_wr& wr : sends_)
        posted += rdmapmd_post_send(*next_qps++, &wr, 1, RDMAPMD_MORE);
    rdmapmd_flush(client_.group());
    ++turn_;
    if (posted != kBurst) throw Failure("a send is refused");
  }

  uint16_t poll(const Queues& end) {
    const uint16_t count = rdmapmd_poll_cq(end.cq(), completions_.data(), kBurst);
    for (const ibv_wc& wc : std::span(completions_).first(count))
      if (wc.status != IBV_WC_SUCCESS) throw Failure("a WR has failed");
    return count;
  }

  void replenish(uint16_t count) {
    received_ += rdmapmd_post_srq_recv(server_.srq(), receives_.data(), count);
  }

  const Workload workload_;
  const bool writes_ = workload_.mode == "write";
  const std::array<std::string, 2> devargs_ = make_ring_pair();
  const Adapter near_{open_device(devargs_[0])}, far_{open_device(devargs_[1])};
  const Buffer from_{near_, size_t{kBurst} * kSize},
      to_{far_, size_t{kBurst} * kSize, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE};
  Queues client_{near_, workload_, false}, server_{far_, workload_, true};
  std::array<rdmapmd_qp*, size_t{2} * kBurst> qps_{};
  std::array<ibv_sge, kBurst> from_sges_{}, to_sges_{};
  std::array<ibv_send_wr, kBurst> sends_{};
  std::array<ibv_recv_wr, kBurst> receives_{};
  std::array<ibv_wc, kBurst> completions_{};
  uint64_t received_ = 0;
  size_t turn_ = 0;
};

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  using namespace bench;
  if (argc != 3) throw Failure("usage: instructions_loop send|write 1|32");
  std::vector<std::string> words{"instructions_loop", "-l", "0",  "--no-pci", "--no-huge", "--no-shconf",
                                 "--no-telemetry",    "-m", "128"};
  std::vector<char*> arguments;
  std::ranges::transform(words, std::back_inserter(arguments), [](std::string& word) { return word.data(); });
  const Eal eal(arguments);
  // The ACK timeout is long, because callgrind is slow.
  Loop loop({.mode = argv[1] == std::string_view("write") ? "write" : "stream",
             .qps = parse_size(argv[2]),
             .timeout = 20});
  for (unsigned i = 0; i < kWarmUp; ++i) loop.run_burst();
  CALLGRIND_START_INSTRUMENTATION;
  for (unsigned i = 0; i < kBursts; ++i) loop.run_burst();
  CALLGRIND_STOP_INSTRUMENTATION;
  if (!loop.has_delivered(uint64_t{kWarmUp + kBursts} * kBurst)) throw Failure("messages are missing");
  fmt::print("{}\n", kBursts * kBurst);
} catch (const std::exception& error) {
  std::fprintf(stderr, "instructions_loop: %s\n", error.what());
  return EXIT_FAILURE;
}
