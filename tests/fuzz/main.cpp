// One libFuzzer program for all targets. --target=NAME chooses one, and libFuzzer ignores that option.
#include <gtest/gtest.h>
#include <rte_eal.h>
#include <rte_malloc.h>
#include <sanitizer/asan_interface.h>

#include <map>
#include <random>

#include "fuzz/targets.h"

using namespace rdmapmd::test::fuzz;

static void (*chosen_target)(Input&);
static std::mt19937 engine;

extern "C" {

// These make the library's random keys and numbers depend on the input alone.
uint32_t __wrap_arc4random() { return static_cast<uint32_t>(engine()); }
uint32_t __wrap_arc4random_uniform(uint32_t bound) { return __wrap_arc4random() % bound; }

// ASan cannot check EAL's heap. So queues come from malloc, and a card's DMA memory gets a poisoned guard
// area.
void* __wrap_rte_malloc_socket(const char* /*type*/, size_t size, unsigned alignment, int /*socket*/) {
  void* memory = nullptr;
  return posix_memalign(&memory, std::max(alignment, 64U), size) == 0 ? memory : nullptr;
}

decltype(rte_zmalloc_socket) __real_rte_zmalloc_socket;
void* __wrap_rte_zmalloc_socket(const char* type, size_t size, unsigned alignment, int socket) {
  constexpr size_t kGuard = 4096;
  auto* memory = static_cast<uint8_t*>(__real_rte_zmalloc_socket(type, size + kGuard, alignment, socket));
  if (memory != nullptr) ASAN_POISON_MEMORY_REGION(memory + size, kGuard);
  return memory;
}

decltype(rte_free) __real_rte_free;
void __wrap_rte_free(void* memory) {
  if (memory == nullptr || rte_mem_virt2memseg_list(memory) == nullptr) return std::free(memory);
  if (size_t size = 0; rte_malloc_validate(memory, &size) == 0) ASAN_UNPOISON_MEMORY_REGION(memory, size);
  __real_rte_free(memory);
}

int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  const std::map<std::string_view, void (*)(Input&)> targets{
      {"--target=frames", frames},    {"--target=cm", cm},           {"--target=discovery", discovery},
      {"--target=rings", rings},      {"--target=adapter", adapter}, {"--target=devargs", devargs},
      {"--target=commands", commands}};
  for (const char* word : std::span(*argv, static_cast<size_t>(*argc)))
    if (targets.contains(word)) chosen_target = targets.at(word);
  if (chosen_target == nullptr) {
    std::fputs("fuzzer: give --target=NAME, with a name from tests/fuzz/targets.h\n", stderr);
    std::exit(EXIT_FAILURE);
  }
  GTEST_FLAG_SET(throw_on_failure, true);

  std::vector<std::string> words{
      "fuzzer", "--lcores=0@(0-1)", "--no-huge",      "--no-shconf",           "-m",
      "128",    "--no-pci",         "--no-telemetry", "--log-level=*:critical"};
  std::vector<char*> arguments(words.size());
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  if (rte_eal_init(static_cast<int>(arguments.size()), arguments.data()) < 0) std::exit(EXIT_FAILURE);
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Input input({data, size});
  engine.seed(1);
  chosen_target(input);
  return 0;
}
}
