#pragma once

#include <sys/types.h>

#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include "support/non_movable.h"

namespace rdmapmd::test {

// A program that a test started. It is killed if it is still running at the end.
class Child : NonMovable {
 public:
  explicit Child(std::vector<std::string> command);
  ~Child();

  // The next line of its output. Throws at the end.
  std::string read_line();
  // Its wait status, once it has ended.
  std::optional<int> status();

 private:
  pid_t pid_ = 0;
  FILE* output_ = nullptr;
  std::optional<int> status_;
};

}  // namespace rdmapmd::test
