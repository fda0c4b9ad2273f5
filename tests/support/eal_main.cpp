// The main function of test programs that need EAL. With no arguments, EAL runs without hugepages. It never
// probes PCI devices.
#include <gtest/gtest.h>
#include <rte_eal.h>

#include <algorithm>
#include <string>
#include <vector>

#include "rdmadev/close_ports.h"

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  std::vector<std::string> words(argv, argv + argc);
  // The lcores are not pinned to one CPU each, so that several test programs can run at once.
  if (argc == 1) words.insert(words.end(), {"--lcores=(0,1)@(0-1)", "--no-huge", "--no-shconf", "-m", "256"});
  words.insert(words.end(), {"--no-pci", "--no-telemetry", "--log-level=*:critical"});
  std::vector<char*> arguments(words.size());
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  if (rte_eal_init(static_cast<int>(arguments.size()), arguments.data()) < 0) return EXIT_FAILURE;
  const int status = RUN_ALL_TESTS();
  rdmapmd::close_ports();
  return status;
}
