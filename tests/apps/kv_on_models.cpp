// Runs the key-value example's server and client, each in a thread, on two models of a card. The client reads
// standard input.
// usage: kv_on_models mlx4|mlx4_ib|mlx5|mthca|cxgb4
#include <gtest/gtest.h>

#include <csignal>
#include <future>

#include "rdmadev/diagnostics.h"
#include "support/card_fabric.h"
#include "support/work.h"

extern "C" {
int kv_server_main(int argc, char** argv);
int kv_client_main(int argc, char** argv);
int __real_rte_eal_init(int argc, char** argv);
int __real_rdmapmd_cm_listen(rdmapmd_cm* cm, int backlog);
int __real_rdmapmd_cm_resolve(rdmapmd_cm* cm, const sockaddr* peer);
rdmapmd_group* __real_rdmapmd_create_group(rdmapmd_device* device);
}

namespace rdmapmd::test {
namespace {

// Each of the example's threads stores its first poll group here, and then waits until the ports are active.
std::array<rdmapmd_group*, 2> groups;
std::array<ibv_gid, 2> gids;
std::atomic<size_t> waiting = 0;
std::atomic<bool> active = false, listening = false;

std::unique_ptr<CardFabric> make_fabric(std::string_view card) {
  if (card == "mlx5") return std::make_unique<CardFabric>(connectx(1), connectx(2), ",qps=1024");
  if (card == "mlx4") return std::make_unique<CardFabric>();
  if (card == "cxgb4") return std::make_unique<CardFabric>(kColdT6, kInitialisedT6);
  return std::make_unique<CardFabric>(card == "mthca" ? Infiniband::infinihost_ex : Infiniband::connectx3);
}

std::future<int> launch(int (*main)(int, char**), std::vector<std::string> words) {
  return std::async(std::launch::async, [main, words]() mutable {
    std::vector<char*> arguments(words.size() + 1);
    std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
    return main(static_cast<int>(words.size()), arguments.data());
  });
}

int run(std::string_view card) {
  const bool infiniband = card == "mlx4_ib" || card == "mthca";
  const std::unique_ptr<CardFabric> fabric = make_fabric(card);
  const auto pump_until = [&](const std::function<bool()>& done) {
    constexpr std::chrono::microseconds kPause(50);
    for (; !done(); std::this_thread::sleep_for(kPause)) fabric->wait(kPause), fabric->pump();
  };
  const auto finish = [&](std::future<int>& program) {
    pump_until([&] { return program.wait_for(std::chrono::seconds(0)) == std::future_status::ready; });
    return program.get();
  };

  std::future<int> server = launch(kv_server_main, {"kv_server", fabric->devargs(Side::b)});
  pump_until([] { return waiting == 1; });
  std::vector<std::string> words{"kv_client", fabric->devargs(Side::a), "192.0.2.2"};
  if (infiniband) words.back() = address_text(gids[0]), words.push_back(std::to_string(lid_of(gids[0])));
  std::future<int> client = launch(kv_client_main, words);
  pump_until([] { return waiting == 2; });
  if (infiniband)
    fabric->activate([&] {
      for (rdmapmd_group* group : groups) rdmapmd_progress(group), fabric->pump();
    });
  active = true;
  const int status = finish(client);
  kill(getpid(), SIGTERM);
  return status | finish(server);
}

}  // namespace
}  // namespace rdmapmd::test

using namespace rdmapmd::test;

// The process has one EAL, which main() starts.
extern "C" int __wrap_rte_eal_init(int /*argc*/, char** /*argv*/) { return 0; }
extern "C" int __wrap_rte_eal_cleanup() { return 0; }

extern "C" rdmapmd_group* __wrap_rdmapmd_create_group(rdmapmd_device* device) {
  ibv_gid_entry entry{};
  check(rdmapmd_query_gid(device, 1, 0, &entry));
  gids.at(waiting) = entry.gid;
  rdmapmd_group* group = groups.at(waiting) = __real_rdmapmd_create_group(device);
  for (++waiting; !active;) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return group;
}

// The client does not connect before the server listens.
extern "C" int __wrap_rdmapmd_cm_listen(rdmapmd_cm* cm, int backlog) {
  const int status = __real_rdmapmd_cm_listen(cm, backlog);
  listening = true;
  return status;
}

extern "C" int __wrap_rdmapmd_cm_resolve(rdmapmd_cm* cm, const sockaddr* peer) {
  while (!listening) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return __real_rdmapmd_cm_resolve(cm, peer);
}

int main(int argc, char** argv) {
  sigset_t signals;
  sigemptyset(&signals), sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::vector<std::string> words{
      "kv",  "--lcores=0@(0-1)",   "--no-huge", "--no-shconf", "--no-pci", "--no-telemetry", "-m",
      "256", "--log-level=*:error"};
  std::vector<char*> arguments(words.size());
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  if (argc != 2 || __real_rte_eal_init(static_cast<int>(arguments.size()), arguments.data()) < 0)
    return EXIT_FAILURE;
  // CardPlug reports the model's complaints as GoogleTest failures.
  return run(argv[1]) != 0 || testing::UnitTest::GetInstance()->Failed() ? EXIT_FAILURE : EXIT_SUCCESS;
}
