// Measures each ICRC kernel on data that is in the cache, beside a plain memcpy().
#include <benchmark/benchmark.h>

#include <array>
#include <cstring>
#include <string>

#include "wire/icrc.h"

namespace {

using rdmapmd::wire::IcrcKernel;

constexpr size_t kIpAt = 14, kHeaders = 54;
constexpr size_t kMtu = 4096;
alignas(64) std::array<uint8_t, kHeaders + kMtu> frame{};
alignas(64) std::array<uint8_t, kMtu> buffer{};

template <class Work>
void add(const std::string& name, Work work) {
  benchmark::RegisterBenchmark(name.c_str(), [work](benchmark::State& state) {
    while (state.KeepRunning()) {
      benchmark::DoNotOptimize(work());
      benchmark::ClobberMemory();
    }
  })->MinTime(0.1);
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  size_t size = kMtu;
  benchmark::DoNotOptimize(size);
  add("memcpy/4096", [size] { return std::memcpy(buffer.data(), &frame[kHeaders], size); });
  for (const IcrcKernel& kernel : rdmapmd::wire::icrc_kernels()) {
    const std::string name = kernel.name;
    add(name + "/check/64", [&kernel] { return kernel.compute(&frame[kIpAt], kHeaders - kIpAt + 64); });
    add(name + "/copy_and_check/4096", [&kernel] {
      return kernel.copy(&frame[kIpAt], kHeaders - kIpAt, buffer.data(), &frame[kHeaders], kMtu,
                         {&frame[kHeaders], buffer.data()});
    });
  }
  benchmark::RunSpecifiedBenchmarks();
}
