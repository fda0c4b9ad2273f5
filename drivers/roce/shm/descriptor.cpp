#include "roce/shm/descriptor.h"

#include <pthread.h>

#include <mutex>
#include <set>

#include "support/own_fd.h"
#include "support/rollback.h"

namespace rdmapmd::roce {
namespace {

unsigned generation = 0;

struct Registry {
  std::mutex mutex;
  std::set<int> open;
};

// Never destroyed, since threads may use it while the process exits.
Registry& registry() {
  static Registry* const instance = [] {
    auto* made = new Registry;
    pthread_atfork([] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); },
                   [] {
                     for (const int fd : std::exchange(registry().open, {})) close_own_fd(fd);
                     ++generation;
                     registry().mutex.unlock();
                   });
    return made;
  }();
  return *instance;
}

}  // namespace

unsigned fork_generation() { return generation; }

Descriptor::Descriptor(int fd) : fd_(mark_own_fd(fd)) {
  if (fd_ < 0) return;
  Rollback opened([fd] { close_own_fd(fd); });
  const std::scoped_lock lock(registry().mutex);
  registry().open.insert(fd);
  opened.cancel();
}

int Descriptor::get() const { return generation_ == generation ? checked_own_fd(fd_) : -1; }

Descriptor::~Descriptor() {
  if (fd_ < 0 || generation_ != generation) return;
  const std::scoped_lock lock(registry().mutex);
  registry().open.erase(fd_);
  close_own_fd(fd_);
}

}  // namespace rdmapmd::roce
