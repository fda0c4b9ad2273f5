#include "roce/memory.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>

namespace rdmapmd::roce {
namespace {

long membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0); }

class Mr final : public rdmapmd::Mr {
 public:
  Mr(Pd& owner, Keys& keys, void* address, size_t size, unsigned access)
      : rdmapmd::Mr(owner, address, size), keys_(keys) {
    const auto host = reinterpret_cast<uintptr_t>(address);
    lkey = rkey = keys.add({.pd = owner.id, .access = access, .iova = host, .length = size, .host = host});
  }
  ~Mr() override { keys_.remove(lkey); }

 private:
  Keys& keys_;
};

}  // namespace

Result<> Keys::check_kernel() {
  if (membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) == 0) return {};
  return fail(ENOSYS,
              "membarrier(2) is not available: use Linux 4.14 or later, and allow it in any seccomp filter");
}

Keys::Keys(std::pmr::memory_resource& memory, uint32_t groups)
    : table_(memory, arc4random),
      activity_(groups),
      pool_key_(add(
          {.pd = kPoolPd, .access = IBV_ACCESS_LOCAL_WRITE, .iova = 0, .length = UINT64_MAX, .host = 0})) {}

transport::PdId Keys::new_pd() { return ++last_pd_; }

uint32_t Keys::add(const transport::Region& region) { return table_.add(region); }

void Keys::remove(uint32_t key) {
  table_.remove(key);
  membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
  for (const Activity& group : activity_) group.wait_for_call();
}

Made<rdmapmd::Mr> Pd::register_memory(void* address, size_t length, unsigned access) {
  return std::make_unique<Mr>(*this, keys_, address, length, access);
}

}  // namespace rdmapmd::roce
