#pragma once

#include <sys/types.h>

#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include "support/non_movable.h"

namespace rdmapmd::test {

// A program that a test spawned. The destructor kills it if it is still running.
class Child : NonMovable {
 public:
  explicit Child(std::vector<std::string> command);
  ~Child();

  // Returns the next line of its standard output. Throws at the end of the output.
  std::string read_line();
  // Returns its wait status, or nothing while it is still running.
  std::optional<int> status();

 private:
  pid_t pid_ = 0;
  FILE* output_ = nullptr;
  std::optional<int> status_;
};

}  // namespace rdmapmd::test
