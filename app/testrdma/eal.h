#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace testrdma {

// Starts EAL, and closes its ports at the end.
class Eal {
 public:
  enum class Output : uint8_t { quiet, shown };

  // Starts EAL, or throws a one-line Failure. With `quiet`, that takes the place of EAL's pages of output.
  explicit Eal(std::vector<char*> arguments, Output output = Output::quiet);
  Eal(const Eal&) = delete;
  Eal& operator=(const Eal&) = delete;
  ~Eal();
};

// Makes two net_ring ports, back to back, and returns the devargs of a software adapter on each.
std::array<std::string, 2> make_ring_pair(const std::string& name = "pair", unsigned queues = 1);

}  // namespace testrdma
