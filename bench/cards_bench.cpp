// usage: cards_bench mlx4|mlx5|mthca|cxgb4 COUNT...
// Measures the cost of a card driver's data path. The driver runs on a model of the card, whose timing means
// nothing, so the benchmark counts instructions. The five counts are those of provider_bench.
#include <rte_eal.h>

#include "models/rack.h"
#include "models/subnet_manager.h"
#include "rdmapmd.h"
#include "stepper.h"

namespace bench {
namespace {

constexpr uint16_t kBurst = 32;
constexpr uint32_t kSize = 64;

template <class Handle>
Handle* made(Handle* handle) {
  if (handle == nullptr) throw std::runtime_error(rdmapmd_error());
  return handle;
}

void succeed(int status) { made(status == 0 ? &status : nullptr); }

void expect_burst(uint16_t count) {
  if (count != kBurst) throw std::runtime_error(fmt::format("a burst came to {}", count));
}

// A card's model and its targets: the fraction of the rdma-core provider's instruction count that our driver
// may use, and the doorbells that a burst of receive WRs or a poll may ring.
struct Card {
  rdmapmd::model::CardOptions options;
  double share;
  uint64_t doorbells;
  const char* devargs = "";
};

const std::map<std::string, Card> kCards{
    {"mlx4", {rdmapmd::model::connectx3::Options{{2, 0, 0, 0, 1, 1}}, 1, 0}},
    {"mlx5", {rdmapmd::model::connectx4::Options{{2, 0, 0, 0, 1, 1}}, 0.7, 0, ",qps=1024"}},
    {"mthca", {rdmapmd::model::infinihost3::Options{{2, 0, 0, 0, 1, 1}}, 1, 0, ",wait=0"}},
    {"cxgb4", {rdmapmd::model::t6::Options{{2, 0, 0, 0, 1, 1}}, 1, 1}}};

// Two connected RC QPs of one card. The second receives through an SRQ.
struct Loop {
  Loop(rdmapmd_group* group, rdmapmd_pd* pd, const ibv_gid& gid, uint32_t inline_size) {
    rdmapmd_cq_init cq{.size = sizeof cq, .entries = 255};
    send_cq = made(rdmapmd_create_cq(group, &cq));
    recv_cq = made(rdmapmd_create_cq(group, &cq));
    rdmapmd_srq_init shared{.size = sizeof shared, .pd = pd, .attr = {.max_wr = 255, .max_sge = 1}};
    srq = made(rdmapmd_create_srq(group, &shared));
    rdmapmd_qp_init init{.size = sizeof init,
                         .pd = pd,
                         .type = IBV_QPT_RC,
                         .send_cq = send_cq,
                         .recv_cq = recv_cq,
                         .srq = srq,
                         .cap = {.max_send_wr = 128, .max_send_sge = 1, .max_inline_data = inline_size}};
    qp = made(rdmapmd_create_qp(group, &init));
    rdmapmd_qp* peer = made(rdmapmd_create_qp(group, &init));
    const rdmapmd_cm_init endpoint{.size = sizeof endpoint, .port_space = RDMA_PS_TCP};
    rdmapmd_cm *listener = made(rdmapmd_cm_create(group, &endpoint)),
               *client = made(rdmapmd_cm_create(group, &endpoint));
    const sockaddr_in6 address{.sin6_family = AF_INET6,
                               .sin6_port = static_cast<uint16_t>(1 + inline_size),
                               .sin6_addr = std::bit_cast<in6_addr>(gid)};
    rdmapmd_cm_param param{.size = sizeof param, .qp = qp};
    succeed(rdmapmd_cm_bind(listener, reinterpret_cast<const sockaddr*>(&address)));
    succeed(rdmapmd_cm_listen(listener, 0));
    succeed(rdmapmd_cm_resolve(client, reinterpret_cast<const sockaddr*>(&address)));
    succeed(rdmapmd_cm_connect(client, &param));
    param.qp = peer;
    for (int turn = 0; turn < 100; ++turn, rdmapmd::pci::Bus::current().pause({}), rdmapmd_progress(group))
      if (rdmapmd_cm_event event{};
          rdmapmd_poll_cm_events(group, &event, 1) == 1 && event.type == RDMA_CM_EVENT_CONNECT_REQUEST)
        succeed(rdmapmd_cm_accept(event.cm, &param));
  }

  rdmapmd_cq *send_cq, *recv_cq;
  rdmapmd_srq* srq;
  rdmapmd_qp* qp;
};

// Measures each data-path call on one card, and prints a row for it.
class Meter {
 public:
  Meter(const Card& card, std::vector<double> provider) : card_(card), provider_(std::move(provider)) {
    rdmapmd_query_gid(device_, 1, 0, &gid_);
    if (ibv_port_attr port{};
        rdmapmd_query_port(device_, 1, &port) == 0 && port.link_layer == IBV_LINK_LAYER_INFINIBAND)
      activate_port();
    sge_ = {reinterpret_cast<uintptr_t>(buffer_.data()), kSize,
            made(rdmapmd_reg_mr(pd_, buffer_.data(), kSize, IBV_ACCESS_LOCAL_WRITE))->lkey};
    fmt::print(
        "In bursts of {}, on a model   instructions  rdma-core   target   locks  system calls  MMIO reads  "
        "doorbells\n",
        kBurst);
  }

  bool run() {
    const Loop plain(group_, pd_, gid_.gid, 0);
    rounds(plain, 0, {"post an SRQ receive", "post a send of 64 B", "poll a receive", "poll a send"});
    rounds(Loop(group_, pd_, gid_.gid, kSize), IBV_SEND_INLINE, {nullptr, "post a send of 64 B, inline"});
    return met_;
  }

 private:
  void activate_port() {
    rdmapmd::model::PciSlot& slot = rack_.slots.front();
    rdmapmd::model::SubnetManager manager([&](const auto& frame) { slot.card.receive(frame); });
    manager.turn = [&] {
      rdmapmd_progress(group_);
      rack_.step();
      for (const auto& frame : std::exchange(slot.sent, {})) manager.intercept(frame);
    };
    manager.activate();
  }

  // Only the last round is reported. By then the rings have wrapped, and the dynamic linker has bound every
  // symbol.
  void rounds(const Loop& loop, unsigned flags, const std::array<const char*, 4>& names) {
    const std::vector receives(kBurst, ibv_recv_wr{.sg_list = &sge_, .num_sge = 1});
    const std::vector sends(
        kBurst,
        ibv_send_wr{
            .sg_list = &sge_, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = flags | IBV_SEND_SIGNALED});
    std::array<ibv_wc, kBurst> done{};
    for (int left = 16; left-- > 0;) {
      const auto name = [&](size_t which) { return left == 0 ? names.at(which) : nullptr; };
      measure(name(0), card_.doorbells,
              [&] { return rdmapmd_post_srq_recv(loop.srq, receives.data(), kBurst); });
      measure(name(1), 1, [&] { return rdmapmd_post_send(loop.qp, sends.data(), kBurst, 0); });
      for (int i = 0; i < 8; ++i) rack_.step();
      measure(name(2), card_.doorbells, [&] { return rdmapmd_poll_cq(loop.recv_cq, done.data(), kBurst); });
      measure(name(3), card_.doorbells, [&] { return rdmapmd_poll_cq(loop.send_cq, done.data(), kBurst); });
    }
  }

  template <class Call>
  void measure(const char* name, uint64_t allowed_doorbells, Call call) {
    if (name == nullptr) return expect_burst(call());
    auto& card = rack_.slots.front().card;
    card.register_reads = card.doorbells = 0;
    uint16_t count = 0;
    const Steps steps = step_through([&] { count = call(); });
    expect_burst(count);
    const double each = static_cast<double>(steps.instructions) / kBurst;
    const double baseline = provider_.at(rows_++), target = card_.share * baseline;
    const bool met = each <= target && steps.locked + steps.system_calls + card.register_reads == 0 &&
                     card.doorbells <= allowed_doorbells;
    fmt::print("{:30}{:12.1f}{:11.1f}{:9.1f}{:8}{:14}{:12}{:11}  {}\n", name, each, baseline, target,
               steps.locked, steps.system_calls, card.register_reads, card.doorbells, met ? "met" : "MISSED");
    met_ &= met;
  }

  const Card& card_;
  const std::vector<double> provider_;
  size_t rows_ = 0;
  rdmapmd::model::Rack rack_{{card_.options}};
  rdmapmd_device* device_ = made(rdmapmd_open((rdmapmd::model::Rack::address_of(0) + card_.devargs).c_str()));
  rdmapmd_group* group_ = made(rdmapmd_create_group(device_));
  rdmapmd_pd* pd_ = made(rdmapmd_alloc_pd(device_));
  ibv_gid_entry gid_{};
  std::array<uint8_t, kSize> buffer_{};
  ibv_sge sge_{};
  bool met_ = true;
};

// Checks that the stepper detects locked instructions and system calls, or its zeros would prove nothing.
void check_stepper() {
  std::atomic<int> word = 0;
  const Steps steps = step_through([&] { ++word, word = getppid(); });
  if (steps.locked != 2 || steps.system_calls != 1)
    throw std::runtime_error(fmt::format("the stepper sees {} of 2 locks and {} of 1 system call",
                                         steps.locked, steps.system_calls));
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  std::array<std::string, 6> words{argv[0],       "--no-pci",       "--no-huge",
                                   "--no-shconf", "--no-telemetry", "--log-level=lib.*:error"};
  std::array<char*, words.size()> arguments{};
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  if (rte_eal_init(arguments.size(), arguments.data()) < 0) return EXIT_FAILURE;
  if (argc != 7) throw std::invalid_argument("it needs a driver and five counts: run ./dev bench DRIVER");
  std::vector<double> provider;
  for (const char* count : std::span(argv + 2, 5)) provider.push_back(std::stod(count));
  bench::uncounted = &rdmapmd::model::Rack::is_in_model;
  bench::check_stepper();
  return bench::Meter(bench::kCards.at(argv[1]), provider).run() ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::fprintf(stderr, "cards_bench: %s\n", error.what());
  return EXIT_FAILURE;
}
