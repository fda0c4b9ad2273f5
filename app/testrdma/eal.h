#pragma once

#include <array>
#include <string>
#include <vector>

namespace testrdma {

// Keeps EAL initialized for its own lifetime.
class Eal {
 public:
  // Starts EAL quietly. If that fails, it throws a one-line Failure in place of EAL's pages of output.
  explicit Eal(std::vector<char*> arguments);
  Eal(const Eal&) = delete;
  Eal& operator=(const Eal&) = delete;
  ~Eal();
};

// Makes two net_ring ports, back to back, and returns the devargs of a software adapter on each.
std::array<std::string, 2> make_ring_pair(const std::string& name = "pair", unsigned queues = 1);

}  // namespace testrdma
