// Measures the time, memory and idle CPU that an open device costs a verbs program. Run it under rdmapmd-run.
#include <fmt/core.h>
#include <infiniband/verbs.h>
#include <unistd.h>

#include <chrono>
#include <ctime>
#include <fstream>

namespace {

double resident_mib() {
  double size = 0;
  double resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * getpagesize() / (1 << 20);
}

bool report(const char* cost, double value, const char* unit, double limit) {
  fmt::print("{:28}{:10.3f} {:16}< {:<7} {}\n", cost, value, unit, limit, value < limit ? "met" : "MISSED");
  return value < limit;
}

}  // namespace

int main() try {
  constexpr unsigned kIdleSeconds = 2;
  const double before = resident_mib();
  const auto start = std::chrono::steady_clock::now();
  ibv_context* context = ibv_open_device(*ibv_get_device_list(nullptr));
  const std::chrono::duration<double, std::milli> opening = std::chrono::steady_clock::now() - start;
  if (context == nullptr) return EXIT_FAILURE;
  const double grown = resident_mib() - before;

  const std::clock_t awake = std::clock();
  sleep(kIdleSeconds);
  const double busy = 100.0 * static_cast<double>(std::clock() - awake) / CLOCKS_PER_SEC / kIdleSeconds;

  bool met = report("time to open", opening.count(), "ms", 20);
  met &= report("memory to open", grown, "MiB", 16);
  met &= report("idle", busy, "% of a core", 1);
  return met ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::fprintf(stderr, "idle_bench: %s\n", error.what());
  return EXIT_FAILURE;
}
