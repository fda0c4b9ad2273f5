#pragma once

#include <cstring>

#include "support/own_fd.h"
#include "support/result.h"

namespace rdmapmd {

// Returns the result of a system call, or throws Failure with errno if it is negative.
template <class Number>
Number checked(Number result, std::string_view purpose) {
  if (result >= 0) return result;
  const int error = errno;
  throw Failure(error, "cannot {}: {}", purpose, std::strerror(error));
}

// Owns a file descriptor, which it marks as own_fd.h describes.
class File : NonMovable {
 public:
  File(int fd, std::string_view purpose) : fd_(checked(mark_own_fd(fd), purpose)) {}
  ~File() { close_own_fd(fd_); }

  // The descriptor, or -1 if the application has closed it.
  operator int() const { return checked_own_fd(fd_); }

 private:
  int fd_;
};

}  // namespace rdmapmd
