#include "roce/shm/descriptor.h"
#include "support/rollback.h"

#include <pthread.h>
#include <unistd.h>

#include <mutex>
#include <set>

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
                     for (const int fd : std::exchange(registry().open, {})) close(fd);
                     ++generation;
                     registry().mutex.unlock();
                   });
    return made;
  }();
  return *instance;
}

}  // namespace

unsigned fork_generation() { return generation; }

Descriptor::Descriptor(int fd) : fd_(fd) {
  if (fd < 0) return;
  Rollback opened([fd] { close(fd); });
  const std::scoped_lock lock(registry().mutex);
  registry().open.insert(fd);
  opened.cancel();
}

int Descriptor::get() const { return generation_ == generation ? fd_ : -1; }

Descriptor::~Descriptor() {
  if (get() < 0) return;
  const int error = errno;
  const std::scoped_lock lock(registry().mutex);
  registry().open.erase(fd_);
  close(fd_);
  errno = error;
}

}  // namespace rdmapmd::roce
