#pragma once

#include <cstring>

#include "support/own_fd.h"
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
class File : NonMovable {
 public:
  File(int fd, std::string_view purpose) : fd_(checked(mark_own_fd(fd), purpose)) {}
  ~File() { close_own_fd(fd_); }

  // -1 once the program has closed it.
  operator int() const { return checked_own_fd(fd_); }

 private:
  int fd_;
};

}  // namespace rdmapmd
