// The main function of test programs that need EAL and no hardware.
#include <gtest/gtest.h>
#include <rte_eal.h>

#include <algorithm>
#include <array>
#include <string>

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  // Lcore 0 may run anywhere, so that test programs can run side by side.
  std::array<std::string, 9> words{argv[0],     "--lcores=0@(0-1)", "--no-pci",
                                   "--no-huge", "--no-shconf",      "-m",
                                   "256",       "--no-telemetry",   "--log-level=*:critical"};
  std::array<char*, words.size()> arguments{};
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  if (rte_eal_init(arguments.size(), arguments.data()) < 0) return EXIT_FAILURE;
  const int status = RUN_ALL_TESTS();
  rte_eal_cleanup();
  return status;
}
