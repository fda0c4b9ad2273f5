#pragma once

#include <cstdint>
#include <utility>

namespace rdmapmd::roce {

// Counts the forks between the first process and this one. An object made under another count is the
// parent's.
unsigned fork_generation();

// Owns a file descriptor, and closes it in a forked child. The child then neither keeps its parent's socket
// names alive nor takes its messages.
class FileDescriptor {
 public:
  FileDescriptor() = default;
  // An `fd` of -1 makes an empty object.
  explicit FileDescriptor(int fd);
  FileDescriptor(FileDescriptor&& other) noexcept
      : fd_(std::exchange(other.fd_, -1)), fork_generation_(other.fork_generation_), serial_(other.serial_) {}
  FileDescriptor& operator=(FileDescriptor other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(fork_generation_, other.fork_generation_);
    std::swap(serial_, other.serial_);
    return *this;
  }
  ~FileDescriptor();

  // Returns -1 in a forked child, or once the application has closed the descriptor. System calls then give
  // EBADF.
  [[nodiscard]] int get() const;
  // Returns the number without get()'s check, which is a system call. Use it only to identify the descriptor.
  [[nodiscard]] int number() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
  unsigned fork_generation_ = fork_generation();
  uint64_t serial_ = 0;
};

}  // namespace rdmapmd::roce
