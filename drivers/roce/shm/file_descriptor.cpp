#include "roce/shm/file_descriptor.h"

#include <pthread.h>

#include <map>
#include <mutex>

#include "support/own_fd.h"
#include "support/rollback.h"

namespace rdmapmd::roce {
namespace {

unsigned forks = 0;

struct Registry {
  std::mutex mutex;
  // Maps each descriptor to its owner's serial number, because one that the application closes may be reused.
  std::map<int, uint64_t> open;
  uint64_t last_serial = 0;
};

// The registry is never destroyed, because threads may use it while the process exits.
Registry& registry() {
  static Registry* const instance = [] {
    auto* made = new Registry;
    pthread_atfork([] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); },
                   [] {
                     for (const auto& [fd, serial] : std::exchange(registry().open, {})) close_own_fd(fd);
                     ++forks;
                     registry().mutex.unlock();
                   });
    return made;
  }();
  return *instance;
}

}  // namespace

unsigned fork_generation() { return forks; }

FileDescriptor::FileDescriptor(int fd) : fd_(mark_own_fd(fd)) {
  if (fd_ < 0) return;
  Rollback opened([fd] { close_own_fd(fd); });
  const std::scoped_lock lock(registry().mutex);
  registry().open[fd] = serial_ = ++registry().last_serial;
  opened.cancel();
}

int FileDescriptor::get() const { return fork_generation_ == forks ? checked_own_fd(fd_) : -1; }

FileDescriptor::~FileDescriptor() {
  if (fd_ < 0 || fork_generation_ != forks) return;
  const std::scoped_lock lock(registry().mutex);
  const auto held = registry().open.find(fd_);
  if (held == registry().open.end() || held->second != serial_) return;
  registry().open.erase(held);
  close_own_fd(fd_);
}

}  // namespace rdmapmd::roce
