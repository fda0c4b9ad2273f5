// A program may close descriptors that it did not open, as daemons do, and its next files then reuse their
// numbers. So the library marks each file that it opens, and checks the mark before every use.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "support/cancellation.h"

namespace rdmapmd {

// The mark is the file's I/O signal (F_SETSIG). The inode would not do, because all eventfds share one. The C
// library reserves this signal, so no program chooses it.
inline constexpr int kOwnFdSignal = 33;

// Marks the result of a call that opens a file. Returns the descriptor, or -1 with errno set.
inline int mark_own_fd(int fd) {
  if (fd < 0 || fcntl(fd, F_SETSIG, kOwnFdSignal) == 0) return fd;
  const NoCancellation uncancellable;
  close(fd);
  return -1;
}

// Returns `fd`, or -1 if it no longer has the mark, so that a system call on it fails with EBADF.
inline int checked_own_fd(int fd) { return fd >= 0 && fcntl(fd, F_GETSIG) == kOwnFdSignal ? fd : -1; }

inline void close_own_fd(int fd) {
  const NoCancellation uncancellable;
  const int error = errno;
  if (checked_own_fd(fd) >= 0) close(fd);
  errno = error;
}

}  // namespace rdmapmd
