#include "channel.h"
#include "control.h"
#include "eal.h"
#include "interrupt.h"
#include "lcores.h"
#include "list.h"
#include "options.h"
#include "selftest/qp_server.h"
#include "selftest/steps.h"
#include "selftest/supervisor.h"

namespace testrdma {
namespace {

void report(const std::exception& error, bool json) {
  if (json && dynamic_cast<const RunFailure*>(&error) == nullptr)
    print_json({{"errors", 1}, {"error", error.what()}});
  std::fflush(stdout);
  std::fprintf(stderr, "testrdma: %s\n", error.what());
}

// Returns how many lcores each of `ends` ends on the device can have, out of `offered`.
unsigned lcores_for(const SharedDevice& device, unsigned offered, unsigned ends = 1) {
  rdmapmd_device_info info{.size = sizeof info};
  check(rdmapmd_query_device(device.get(), &info));
  const unsigned lcores = std::clamp(info.max_groups / ends, 1U, offered);
  if (lcores < offered)
    fmt::print(
        stderr,
        "An end uses {} of its {} lcores, since the device has max_groups {}: see groups= in the manual\n",
        lcores, offered, info.max_groups);
  return lcores;
}

End open_end(const std::string& devargs, Traffic::Role role, unsigned lcores, unsigned ends = 1) {
  const SharedDevice device = open_device(devargs);
  return {device, role, lcores_for(device, lcores, ends)};
}

void refuse_unused_timeout(const Options& options, const End& client) {
  if (options.timeout_given && client.adapter().info.transport == IBV_TRANSPORT_IWARP)
    throw Failure("iWARP has TCP's timers, and no ACK timeout: leave out --timeout");
}

void run_pair(const Options& options) {
  std::vector<std::string> devices = options.devices;
  const unsigned lcores = std::max(rte_lcore_count() / 2, 1U);
  if (devices.empty()) std::ranges::copy(make_ring_pair("pair", lcores), std::back_inserter(devices));
  End client = open_end(devices[0], Traffic::Role::client, lcores, devices.size() == 1 ? 2 : 1);
  End server = devices.size() == 1 ? End(client, Traffic::Role::server)
                                   : open_end(devices[1], Traffic::Role::server, lcores);
  refuse_unused_timeout(options, client);
  Tap tap(options);
  run_on_lcores(std::array{&client, &server},
                [&] { Control(options, tap, {client.rpc(), server.rpc()}).drive(); });
}

void run_client(const Options& options) {
  End client = open_end(options.devices[0], Traffic::Role::client, rte_lcore_count());
  refuse_unused_timeout(options, client);
  Tap tap(options);
  run_on_lcores(std::array{&client}, [&] {
    const std::unique_ptr<Channel> server = Channel::connect(options);
    try {
      Control(options, tap, {client.rpc(), [&](const Json& request) { return server->ask(request); }})
          .drive();
    } catch (const std::exception& error) {
      try {
        server->leave(error.what());
      } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): the first failure is the one to report
      }
      throw;
    }
    server->leave();
  });
}

void serve_one_client(const Options& options, End& server, Tap& tap, Channel& client) {
  // The QpServer's QPs belong to the lcore, so it is destroyed there.
  const std::shared_ptr<selftest::QpServer> qp_server(
      new selftest::QpServer(server),
      [&server](selftest::QpServer* made) { server.call([made] { delete made; }); });
  auto serving = std::async(std::launch::async, [&] { client.serve(qp_server->rpc()); });
  const Owned<Channel, [](Channel* channel) { channel->shut_down(); }> shut_down_at_exit(&client);
  Control(options, tap, {nullptr, server.rpc()}).watch(serving);
}

void run_server(const Options& options) {
  End server = open_end(options.devices[0], Traffic::Role::server, rte_lcore_count());
  Tap tap(options);
  run_on_lcores(std::array{&server}, [&] {
    while (const std::unique_ptr<Channel> client = Channel::accept(options)) {
      if (!options.keep) return serve_one_client(options, server, tap, *client);
      try {
        serve_one_client(options, server, tap, *client);
      } catch (const std::exception& error) {
        report(error, options.json);
      }
      server.rpc()({{"do", "destroy"}});
    }
  });
}

void run(const Options& options) {
  if (options.list) return list_devices(options.json);
  if (options.selftest) return selftest::supervise(options, [&] { selftest::run_steps(options); });
  const Eal eal(options.eal);
  catch_interrupts(options.patience);
  (options.pair ? run_pair : options.server ? run_server : run_client)(options);
}

}  // namespace
}  // namespace testrdma

// NOLINTNEXTLINE(bugprone-exception-escape): the JSON library's constructor has a throw that is never reached
int main(int argc, char** argv) {
  using namespace testrdma;
  const std::span arguments(argv, static_cast<size_t>(argc));
  // This is not taken from the options, because reading them may be what fails.
  const bool json = std::ranges::count(arguments, std::string_view("--json")) != 0;
  try {
    if (const std::optional<Options> options = Options::parse(arguments)) run(*options);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) throw Failure("cannot write all of the output");
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    report(error, json);
    return EXIT_FAILURE;
  }
}
