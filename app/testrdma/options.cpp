#include "options.h"

#include <CLI/CLI.hpp>
#include <sstream>

#include "failure.h"
#include "rdmadev/eal_options.h"

namespace testrdma {
namespace {

// An ACK timeout of 8 ms, so that a lost retransmission does not stall a connection for long.
constexpr uint32_t kTimeoutUnderLoss = 11;
constexpr double kYear = 365 * 86400;

void declare(CLI::App& app, Options& options) {
  app.set_version_flag("--version", RDMAPMD_VERSION);
  app.add_flag("--list", options.list, "Show the cards and NICs, and how to make each ready");
  app.add_flag("--selftest", options.selftest, "Try --device step by step, and with --client through a peer");
  app.add_option("--report", options.report, "Where --selftest writes what a bug report needs")
      ->type_name("FILE")
      ->capture_default_str();
  app.option_defaults()->group("Ends");
  auto* pair = app.add_flag("--pair", options.pair, "Run both ends, each on half of the lcores");
  auto* server = app.add_flag("--server", options.server, "Serve one client")->excludes(pair);
  app.add_flag("--keep", options.keep, "Go on to serve more clients, one at a time");
  app.add_option("--client", options.client, "Drive the server at this host")
      ->type_name("HOST")
      ->excludes(pair, server);
  app.add_option("--device", options.devices, "The adapter. --pair takes one or two, or makes two ring ports")
      ->type_name("DEVARGS")
      ->allow_extra_args(false);
  app.add_option("--listen", options.listen, "The server's address for the control connection")
      ->capture_default_str();
  app.add_option("--tcp-port", options.tcp_port, "The port of the control connection")->capture_default_str();
  app.add_option("--patience", options.patience,
                 "Seconds to wait for a silent peer, or to finish after a signal")
      ->capture_default_str();

  Workload& workload = options.workload;
  app.option_defaults()->group("Traffic")->always_capture_default()->take_last();
  app.add_option("--mode", workload.mode, "stream, pingpong, write, read or atomic");
  app.add_option("--size", options.sizes, "Bytes in a message, such as 4K. FROM:TO sweeps, doubling")
      ->type_name("SIZE");
  app.add_option("--qps", workload.qps, "Connections, on one SRQ for each lcore; by default one for each");
  app.add_option("--burst", workload.burst, "Messages posted, and completions polled, at a time");
  app.add_option("--srq-size", workload.srq_size, "Receives in the SRQ");
  app.add_option("--timeout", workload.timeout, "The ACK timeout, as 4.096 us * 2^N; 11 with --loss");
  app.add_option("--seconds", options.seconds, "How long to run; 1 for each size of a sweep");
  app.add_option("--iterations", workload.iterations, "End after so many messages on each connection")
      ->default_str("");
  app.add_option("--depth", workload.depth, "Outstanding WRs on each connection")->default_str("");
  app.add_option("--loss", options.loss, "The share of arriving frames to drop");
  app.add_option("--reorder", options.reorder,
                 "The share of arriving frames to put behind those that follow");
  app.add_flag("--verify", workload.verify, "Check every payload byte, and the order of messages");
  app.add_flag("--mempool", workload.mempool, "Feed the SRQ from a mempool");
  app.add_flag("--xrc", workload.xrc, "Use XRC in place of RC");
  app.add_flag("--uc", workload.uc, "Use UC in place of RC");
  app.add_flag("--ud", workload.ud, "Use UD in place of RC");
  app.add_flag("--bidirectional", workload.bidirectional, "The server sends too");
  app.add_flag("--cm", workload.cm, "Connect through the connection manager");

  app.option_defaults()->group("Output");
  app.add_option("--pcap", options.pcap, "Write every frame to this file")->type_name("FILE");
  auto* json = app.add_flag("--json", options.json, "Print only the summary, as one JSON object");
  app.add_flag("-i,--interactive", options.interactive, "Give a prompt")->excludes(json);
}

// Refuses each option that would have no effect with the others that are given.
void refuse_unused(const CLI::App& app, const Options& options) {
  for (const CLI::Option* option :
       app.get_options([](const CLI::Option* each) { return each->count() != 0; })) {
    const std::string name = option->get_name();
    const auto refuse_if = [&name](bool unused, std::string_view reason) {
      if (unused) throw Failure("{} {}", name, reason);
    };
    refuse_if(std::ranges::count(option->results(), "") != 0, "is empty: give it a value");
    refuse_if(options.list && name != "--list" && name != "--json", "has no use with --list: leave it out");
    refuse_if(name == "--report" && !options.selftest, "is for --selftest: leave it out");
    refuse_if(options.selftest && name == "--server",
              "serves a selftest as it is: leave out --selftest there");
    refuse_if(options.selftest &&
                  (name == "--pair" || option->get_group() == "Traffic" || option->get_group() == "Output"),
              "has no use with --selftest: leave it out");
    refuse_if(options.server && option->get_group() == "Traffic" && name != "--loss" && name != "--reorder",
              "is for the client, which chooses the traffic: give it there");
    refuse_if((name == "--listen" || name == "--keep") && !options.server, "is for --server: leave it out");
    refuse_if(name == "--tcp-port" && options.pair, "is for --server and --client: leave it out");
    refuse_if(name == "--keep" && options.interactive, "has no use at the prompt: leave it out");
    refuse_if((name == "--depth" || name == "--iterations") && option->as<uint32_t>() == 0,
              "is 0: give 1 or more");
    refuse_if(name == "--size" && options.workload.mode == "atomic",
              "has no use with atomics, which have 8 bytes: leave it out");
    refuse_if(name == "--srq-size" && options.workload.one_sided() && !options.interactive,
              "is for sends: leave it out");
    refuse_if(name == "--timeout" && options.workload.unreliable() && !options.workload.pingpong() &&
                  !options.interactive,
              "has no use without ACKs: leave it out");
    refuse_if(name == "--seconds" && options.interactive,
              "has no use at the prompt: use start, sleep and stop");
  }
  if (options.list && options.eal.size() > 1) throw Failure("--list starts no EAL: leave out its options");
}

void read_sizes(Options& options) {
  const std::string_view text = options.sizes;
  const size_t colon = text.find(':');
  try {
    options.workload.size = parse_size(text.substr(0, colon));
    if (colon == text.npos) return;
    const uint32_t last = parse_size(text.substr(colon + 1));
    if (last < options.workload.size) throw Failure("{:?} ends before it starts", text);
    if (options.interactive) throw Failure("the prompt takes one size at a time");
    for (uint64_t size = options.workload.size; size < last; size = std::max<uint64_t>(2 * size, 1))
      options.sweep.push_back(static_cast<uint32_t>(size));
    options.sweep.push_back(last);
  } catch (const Failure& failure) {
    throw Failure("--size: {}", failure.what());
  }
}

void validate(const Options& options) {
  if (options.selftest && options.devices.size() != 1)
    throw Failure("--selftest needs one --device: testrdma --list shows those that there are");
  if (!options.pair && !options.server && options.client.empty())
    throw Failure("no end is chosen: give --pair, --server or --client HOST");
  if (options.pair && options.devices.size() > 2)
    throw Failure("--pair has two ends: give --device twice at most");
  if (!options.pair && options.devices.size() != 1)
    throw Failure("--server and --client need one --device, such as roce,port=0,ip=192.0.2.1/24");
  if (std::isnan(options.seconds) || options.seconds <= 0 || options.seconds > kYear)
    throw Failure("seconds is {}: give more than 0, and at most {}", options.seconds, kYear);
  if (options.patience == 0 || options.patience > kYear)
    throw Failure("patience is {}: give 1 to {}", options.patience, kYear);
  if (options.tcp_port == 0) throw Failure("tcp-port is 0: give 1 to {}", UINT16_MAX);
  for (const auto& [name, share] : {std::pair("loss", options.loss), {"reorder", options.reorder}})
    if (std::isnan(share) || share < 0 || share > 1)
      throw Failure("{} is {}: give a share from 0 to 1", name, share);
  Workload largest = options.workload;
  if (!options.sweep.empty()) largest.size = options.sweep.back();
  largest.validate();
}

void complete_eal_options(Options& options) {
  static std::vector<std::string> added;  // EAL keeps its arguments
  if (options.selftest && options.eal.size() == 1) {
    std::istringstream words(rdmapmd::default_eal_options(options.devices[0]));
    added.assign(std::istream_iterator<std::string>(words), {});
  } else if (!options.devices.empty() && std::ranges::all_of(options.devices, rdmapmd::is_card)) {
    // EAL would otherwise offer the card to DPDK's own mlx4 or mlx5 PMD, which needs the kernel's driver.
    added = {"--no-pci"};
  }
  for (std::string& word : added) options.eal.push_back(word.data());
}

}  // namespace

std::optional<Options> Options::parse(std::span<char*> arguments) {
  Options options;
  CLI::App app("Tests and measures RDMA over DPDK.", "testrdma EAL-OPTIONS --");
  declare(app, options);
  const auto separator = std::ranges::find(arguments, std::string_view("--"));
  const bool separated = separator != arguments.end();
  options.eal.assign(arguments.begin(), separated ? separator : arguments.begin() + 1);
  const std::span own = separated ? std::span(separator, arguments.end()) : arguments;
  try {
    app.parse(static_cast<int>(own.size()), own.data());
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    if (separated || app.count("--list") + app.count("--selftest") != 0)
      throw Failure("{}: see testrdma --help", error.what());
  }
  if (!separated && !options.list && !options.selftest)
    throw Failure("there is no --: give EAL's options, then --, then testrdma's (see testrdma --help)");
  options.pair |= !options.devices.empty() && !options.server && options.client.empty();
  refuse_unused(app, options);
  if (options.list) return options;
  options.timeout_given = app.count("--timeout") != 0;
  options.workload.srq_size_given = app.count("--srq-size") != 0;
  options.workload.qps_given = app.count("--qps") != 0;
  read_sizes(options);
  if (app.count("--seconds") == 0 && !options.sweep.empty()) options.seconds = 1;
  if (app.count("--seconds") == 0 && options.workload.iterations != 0) options.seconds = kYear;
  if (options.loss > 0 && !options.timeout_given) options.workload.timeout = kTimeoutUnderLoss;
  validate(options);
  complete_eal_options(options);
  return options;
}

}  // namespace testrdma
