// Compares the software adapter with the raw link: the same ring ports without a protocol. doc/performance.md
// gives the method.
#include <CLI/CLI.hpp>
#include <fstream>
#include <map>

#include <fmt/os.h>
#include "rig.h"
#include "testrdma/eal.h"
#include "testrdma/lcores.h"

namespace bench {
namespace {

// The placement of the two cores is "far" if a cache line takes this long between them, and else "near".
constexpr double kFarNs = 130;
// A placement with fewer pairs of runs than this is shown, but not judged against its target.
constexpr size_t kFewestJudged = 3;

// One row of the table: our figure, its baseline, and the target for their ratio.
struct Comparison {
  const char* work;
  const char* unit;
  std::function<double(Rig&)> baseline;
  std::function<double(Rig&)> ours;
  std::optional<double> near_target, far_target = near_target;
  bool lower_is_better = false;
};

std::vector<Comparison> comparisons() {
  constexpr uint32_t kLarge = 64 << 10;
  constexpr uint32_t kMtu = 4096;
  const auto millions = [](uint32_t qps) {
    return [qps](Rig& rig) { return rig.run_rdma({.qps = qps}) / 1e6; };
  };
  const auto raw_gigabits = [](Rig& rig) { return rig.run_raw(kMtu, false) * kMtu * 8e-9; };
  const auto gigabits = [](const char* mode) {
    return [mode](Rig& rig) { return rig.run_rdma({.mode = mode, .size = kLarge}) * kLarge * 8e-9; };
  };
  const auto making = [](uint32_t qps) {
    return [qps](Rig& rig) { return rig.make_qps(qps).seconds * 1e3; };
  };
  const auto groups = [](size_t lcores) {
    return [lcores](Rig& rig) { return rig.run_groups(lcores) / 1e6; };
  };
  return {
      {"64 B sends / raw link", "M/s", [](Rig& rig) { return rig.run_raw(64, false) / 1e6; }, millions(1),
       0.45, 0.65},
      {"64 KiB sends / raw link", "Gb/s", raw_gigabits, gigabits("stream"), 0.90},
      {"the same with zero_copy", "Gb/s", raw_gigabits,
       [](Rig& rig) { return rig.run_zero_copy({.size = kLarge}) * kLarge * 8e-9; }, 1.2},
      {"64 KiB writes / raw link", "Gb/s", raw_gigabits, gigabits("write"), 0.60},
      {"64 KiB reads / raw link", "Gb/s", raw_gigabits, gigabits("read"), 0.60},
      {"64 B one way / raw link", "us", [](Rig& rig) { return 5e5 / rig.run_raw(64, true); },
       [](Rig& rig) { return 5e5 / rig.run_rdma({.mode = "pingpong"}); }, 1.3, 1.3, true},
      {"10,000 QPs / one QP", "M/s", millions(1), millions(10'000), 0.70},
      {"100,000 QPs / one QP", "M/s", millions(1), millions(100'000), 0.50},
      {"64 B XRC / RC", "M/s", millions(1), [](Rig& rig) { return rig.run_rdma({.xrc = true}) / 1e6; }, 0.85},
      {"two groups / one", "M/s", groups(1), groups(2)},
      {"make 100,000 QPs / 10,000", "ms", making(10'000), making(100'000), 12, 12, true},
  };
}

struct Samples {
  std::vector<double> baseline, ours, ratio;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// Returns the samples by placement. A pair of runs during which the placement changed is discarded.
std::map<std::string, Samples> measure(Rig& rig, const Comparison& comparison, unsigned rounds) {
  const auto placement = [&rig] { return std::string(rig.crossing_ns() < kFarNs ? "near" : "far"); };
  std::map<std::string, Samples> found;
  for (unsigned kept = 0, tries = 0; kept < rounds && tries < 4 * rounds; ++tries) {
    const std::string before = placement();
    const double baseline = comparison.baseline(rig);
    const std::string between = placement();
    const double ours = comparison.ours(rig);
    if (between != before || placement() != before) continue;
    found[before].baseline.push_back(baseline);
    found[before].ours.push_back(ours);
    found[before].ratio.push_back(ours / baseline);
    ++kept;
  }
  return found;
}

bool report(const Comparison& comparison, const std::map<std::string, Samples>& found, fmt::ostream& chart) {
  bool judged_any = false;
  bool all_met = true;
  for (const auto& [placement, samples] : found) {
    const double ratio = median(samples.ratio);
    const std::optional target = placement == "near" ? comparison.near_target : comparison.far_target;
    const bool met = !target || (comparison.lower_is_better ? ratio <= *target : ratio >= *target);
    const bool judged = samples.ratio.size() >= kFewestJudged;
    fmt::print("{:26}{:6}{:5}{:10.3f}{:10.3f} {:5}{:7.2f}", comparison.work, placement, samples.ratio.size(),
               median(samples.baseline), median(samples.ours), comparison.unit, ratio);
    if (target)
      fmt::print("  {} {:.2f}  {}", comparison.lower_is_better ? "<=" : ">=", *target,
                 !judged ? "too few runs"
                 : met   ? "met"
                         : "MISSED");
    fmt::print("\n");
    if (judged)
      chart.print("\"{}, {}\" {:.2f} {} {:d}\n", comparison.work, placement, ratio, target.value_or(NAN),
                  met);
    judged_any |= judged;
    all_met &= met || !judged;
  }
  if (!judged_any) fmt::print("{:26}not judged: the cores moved too often\n", comparison.work);
  std::fflush(stdout);
  return judged_any && all_met;
}

bool has_hugepages(unsigned mebibytes) {
  unsigned free_pages = 0;
  std::ifstream("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages") >> free_pages;
  return 2 * free_pages >= mebibytes;
}

bool report_memory(Rig& rig) {
  constexpr double kMostBytes = 1024;
  const double bytes = rig.make_qps(10'000).bytes_for_each;
  fmt::print("{:47}{:10.0f} {:12}  <= {}  {}\n", "memory of a QP", bytes, "B", kMostBytes,
             bytes <= kMostBytes ? "met" : "MISSED");
  return bytes <= kMostBytes;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  using namespace testrdma;
  unsigned rounds = 21;
  double seconds = 0.2;
  std::string cores = "0-1";
  std::string icrc;
  std::string only;
  bool no_huge = false;
  std::string chart_path = "/dev/null";
  CLI::App app("Measures the software adapter against the raw link.");
  app.add_option("--rounds", rounds, "Pairs of runs for each figure")->capture_default_str();
  app.add_option("--seconds", seconds, "The length of a run")->capture_default_str();
  app.add_option("--cores", cores, "Two cores, as EAL's -l takes them")->capture_default_str();
  app.add_option("--icrc", icrc, "The ICRC kernel, if not the fastest");
  app.add_flag("--no-huge", no_huge, "Use no hugepages, even if enough are free");
  app.add_option("--only", only, "Only the rows that contain this text");
  app.add_option("--chart-data", chart_path, "A file for the ratios, as bench/chart.gnuplot reads them");
  CLI11_PARSE(app, argc, argv);

  std::vector<std::string> words{"link_bench", "-l", cores, "--no-pci", "--no-shconf", "-m", "1024"};
  const bool huge = !no_huge && bench::has_hugepages(1024);
  words.emplace_back(huge ? "--in-memory" : "--no-huge");
  fmt::print("EAL's memory is in {}\n", huge ? "hugepages" : "ordinary pages");
  std::vector<char*> arguments;
  std::ranges::transform(words, std::back_inserter(arguments), [](std::string& word) { return word.data(); });
  const Eal eal(arguments);
  const auto devices = make_ring_pair();
  const std::string kernel = icrc.empty() ? "" : ",icrc=" + icrc;
  End client(open_device(devices[0] + kernel), Traffic::Role::client);
  End server(open_device(devices[1] + kernel), Traffic::Role::server);
  bench::Rig rig(client, server, seconds);

  bool met = true;
  fmt::ostream chart = fmt::output_file(chart_path);
  run_on_lcores(std::array{&client, &server}, [&] {
    fmt::print("{:26}{:6}{:>5}{:>10}{:>10} {:5}{:>7}  target\n", "work", "cores", "pairs", "baseline", "ours",
               "", "ratio");
    for (const bench::Comparison& comparison : bench::comparisons())
      if (std::string_view(comparison.work).find(only) != std::string_view::npos)
        met &= report(comparison, measure(rig, comparison, rounds), chart);
    if (only.empty() || only == "memory") met &= bench::report_memory(rig);
  });
  return met ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::fprintf(stderr, "link_bench: %s\n", error.what());
  return EXIT_FAILURE;
}
