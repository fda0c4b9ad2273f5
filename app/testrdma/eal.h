#pragma once

#include <array>
#include <string>
#include <vector>

namespace testrdma {

class Eal {
 public:
  // Starts EAL quietly. If it fails, throws one line in place of its pages of output.
  explicit Eal(std::vector<char*> arguments);
  Eal(const Eal&) = delete;
  Eal& operator=(const Eal&) = delete;
  ~Eal();
};

// Makes two net_ring ports, back to back, and returns the devargs of a software adapter on each.
std::array<std::string, 2> make_ring_pair(const std::string& name = "pair", unsigned queues = 1);

}  // namespace testrdma
