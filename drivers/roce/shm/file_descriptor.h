#pragma once

#include <cstdint>
#include <utility>

namespace rdmapmd::roce {

// Counts the forks between the first process and this one. What was made under another count is the parent's.
unsigned fork_generation();

// A descriptor that is closed in a forked child, so that the child neither keeps its parent's names alive nor
// takes its messages.
class FileDescriptor {
 public:
  FileDescriptor() = default;
  // -1 makes an empty one.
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

  // -1 in a forked child, or once the program has closed it. Every call on it then fails with EBADF.
  [[nodiscard]] int get() const;
  // Only to tell descriptors apart. It makes no system call.
  [[nodiscard]] int number() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
  unsigned fork_generation_ = fork_generation();
  uint64_t serial_ = 0;
};

}  // namespace rdmapmd::roce
