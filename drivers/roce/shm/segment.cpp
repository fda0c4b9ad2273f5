#include "roce/shm/segment.h"

#include <sys/shm.h>

#include "support/file.h"
#include "support/rollback.h"

namespace rdmapmd::roce {

namespace {

std::unique_ptr<Segment> attach(int id) {
  void* address = shmat(id, nullptr, 0);
  if (reinterpret_cast<intptr_t>(address) == -1) return nullptr;
  Rollback attached([address] { shmdt(address); });
  auto segment = std::make_unique<Segment>(id, address);
  attached.cancel();
  return segment;
}

}  // namespace

std::unique_ptr<Segment> Segment::create(size_t size) {
  const int id = checked(shmget(IPC_PRIVATE, size, SHM_NORESERVE | 0600), "make a shared memory segment");
  const Rollback remove([id] { shmctl(id, IPC_RMID, nullptr); });  // runs on success too
  std::unique_ptr<Segment> segment = attach(id);
  if (!segment) throw Failure(ENOMEM, "cannot map {} KiB of shared memory", size >> 10);
  return segment;
}

std::unique_ptr<Segment> Segment::find(size_t size, const std::function<bool(int)>& is_wanted) {
  shm_info all{};
  for (int index = shmctl(0, SHM_INFO, reinterpret_cast<shmid_ds*>(&all)); index >= 0; --index) {
    shmid_ds status{};
    const int id = shmctl(index, SHM_STAT, &status);
    if (id < 0 || status.shm_perm.cuid != geteuid() || status.shm_segsz != size || !is_wanted(id)) continue;
    if (auto segment = attach(id)) return segment;
  }
  return nullptr;
}

Segment::~Segment() { shmdt(address_); }

}  // namespace rdmapmd::roce
