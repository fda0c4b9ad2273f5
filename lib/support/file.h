#pragma once

#include <unistd.h>

#include <cstring>

#include "support/pinned.h"
#include "support/result.h"

namespace rdmapmd {

// Passes on the result of a system call, or throws Failure.
template <class Number>
Number checked(Number result, std::string_view purpose) {
  if (result >= 0) return result;
  const int error = errno;
  throw Failure(error, "cannot {}: {}", purpose, std::strerror(error));
}

// An open descriptor.
class File : Pinned {
 public:
  File(int fd, std::string_view purpose) : fd_(checked(fd, purpose)) {}
  ~File() { close(fd_); }

  operator int() const { return fd_; }

 private:
  int fd_;
};

}  // namespace rdmapmd
