#pragma once

#include <optional>
#include <span>
#include <vector>

#include "workload.h"

namespace testrdma {

// testrdma's command line.
struct Options {
  std::vector<char*> eal;  // EAL's arguments, starting with the program's name
  bool list = false;
  bool selftest = false;
  std::string report = "testrdma-selftest.txt";
  bool pair = false;
  bool server = false;
  bool keep = false;
  std::string client;  // the server's host
  std::vector<std::string> devices;
  std::string listen = "0.0.0.0";
  uint16_t tcp_port = 18516;
  unsigned patience = 10;  // in seconds
  Workload workload;
  std::string sizes = "64";     // as it was given
  std::vector<uint32_t> sweep;  // the sizes, if a range was given
  bool timeout_given = false;
  double seconds = 5;
  double loss = 0;
  double reorder = 0;
  std::string pcap;
  bool json = false;
  bool interactive = false;

  // Returns nothing if it only had to print the help or the version. Throws Failure.
  static std::optional<Options> parse(std::span<char*> arguments);
};

}  // namespace testrdma
