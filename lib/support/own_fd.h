// A program may close descriptors that it did not open, as daemons do, and its next files then get their
// numbers. So each open file of ours is marked, and the mark is checked before every use.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "support/cancellation.h"

namespace rdmapmd {

// The mark is the file's I/O signal, since all eventfds have one inode. The C library keeps this signal for
// itself, so no program chooses it.
inline constexpr int kOwnFdSignal = 33;

// Takes the result of a call that opens a file. Returns it, or -1 with errno set.
inline int mark_own_fd(int fd) {
  if (fd < 0 || fcntl(fd, F_SETSIG, kOwnFdSignal) == 0) return fd;
  const NoCancellation whole;
  close(fd);
  return -1;
}

// -1 if it is no longer ours, so that a call on it fails with EBADF.
inline int checked_own_fd(int fd) { return fd >= 0 && fcntl(fd, F_GETSIG) == kOwnFdSignal ? fd : -1; }

inline void close_own_fd(int fd) {
  const NoCancellation whole;
  const int error = errno;
  if (checked_own_fd(fd) >= 0) close(fd);
  errno = error;
}

}  // namespace rdmapmd
