// The software adapter against the raw link. doc/performance.md gives the method.
#include <CLI/CLI.hpp>
#include <map>

#include "rig.h"
#include "testrdma/eal.h"
#include "testrdma/lcores.h"

namespace bench {
namespace {

constexpr double kFarNs = 130;
// Fewer pairs than this in one placement are shown, but not judged.
constexpr size_t kFewestJudged = 3;

struct Comparison {
  const char* work;
  const char* unit;
  std::function<double(Rig&)> baseline;
  std::function<double(Rig&)> ours;
  double target;
  bool lower_is_better = false;
};

std::vector<Comparison> comparisons() {
  constexpr uint32_t kLarge = 64 << 10;
  constexpr uint32_t kMtu = 4096;
  const auto millions = [](uint32_t qps) {
    return [qps](Rig& rig) { return rig.run_rdma({.qps = qps}) / 1e6; };
  };
  return {
      {"64 B sends / raw link", "M/s", [](Rig& rig) { return rig.run_raw(64, false) / 1e6; }, millions(1),
       0.30},
      {"64 KiB sends / raw link", "Gb/s", [](Rig& rig) { return rig.run_raw(kMtu, false) * kMtu * 8e-9; },
       [](Rig& rig) { return rig.run_rdma({.size = kLarge}) * kLarge * 8e-9; }, 0.55},
      {"64 B one way / raw link", "us", [](Rig& rig) { return 5e5 / rig.run_raw(64, true); },
       [](Rig& rig) { return 5e5 / rig.run_rdma({.mode = "pingpong"}); }, 2.0, true},
      {"1,000 QPs / one QP", "M/s", millions(1), millions(1000), 0.70},
      {"64 B XRC / RC", "M/s", millions(1), [](Rig& rig) { return rig.run_rdma({.xrc = true}) / 1e6; }, 0.85},
  };
}

struct Samples {
  std::vector<double> baseline, ours, ratio;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// By placement. A pair of runs during which the cores moved is thrown away.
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

bool report(const Comparison& comparison, const std::map<std::string, Samples>& found) {
  bool judged_any = false;
  bool all_met = true;
  for (const auto& [placement, samples] : found) {
    const double ratio = median(samples.ratio);
    const bool met = comparison.lower_is_better ? ratio <= comparison.target : ratio >= comparison.target;
    const bool judged = samples.ratio.size() >= kFewestJudged;
    fmt::print("{:26}{:6}{:5}{:10.3f}{:10.3f} {:5}{:7.2f}  {} {:.2f}  {}\n", comparison.work, placement,
               samples.ratio.size(), median(samples.baseline), median(samples.ours), comparison.unit, ratio,
               comparison.lower_is_better ? "<=" : ">=", comparison.target,
               !judged ? "too few runs"
               : met   ? "met"
                       : "MISSED");
    judged_any |= judged;
    all_met &= met || !judged;
  }
  if (!judged_any) fmt::print("{:26}not judged: the cores moved too often\n", comparison.work);
  std::fflush(stdout);
  return judged_any && all_met;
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
  CLI::App app("Measures the software adapter against the raw link.");
  app.add_option("--rounds", rounds, "Pairs of runs for each figure")->capture_default_str();
  app.add_option("--seconds", seconds, "The length of a run")->capture_default_str();
  app.add_option("--cores", cores, "Two cores, as EAL's -l takes them")->capture_default_str();
  app.add_option("--icrc", icrc, "The ICRC kernel, if not the fastest");
  app.add_option("--only", only, "Only the rows that contain this text");
  CLI11_PARSE(app, argc, argv);

  std::vector<std::string> words{"link_bench", "-l",          cores, "--no-pci",
                                 "--no-huge",  "--no-shconf", "-m",  "1024"};
  std::vector<char*> arguments;
  std::ranges::transform(words, std::back_inserter(arguments), [](std::string& word) { return word.data(); });
  const Eal eal(arguments);
  const auto devices = make_ring_pair();
  const std::string kernel = icrc.empty() ? "" : ",icrc=" + icrc;
  End client(devices[0] + kernel, Traffic::Role::client);
  End server(devices[1] + kernel, Traffic::Role::server);
  bench::Rig rig(client, server, seconds);

  bool met = true;
  run_on_lcores(std::array{&client, &server}, [&] {
    fmt::print("{:26}{:6}{:>5}{:>10}{:>10} {:5}{:>7}  target\n", "work", "cores", "pairs", "baseline", "ours",
               "", "ratio");
    for (const bench::Comparison& comparison : bench::comparisons())
      if (std::string_view(comparison.work).find(only) != std::string_view::npos)
        met &= report(comparison, measure(rig, comparison, rounds));
  });
  return met ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::fprintf(stderr, "link_bench: %s\n", error.what());
  return EXIT_FAILURE;
}
