#pragma once

#include <rte_malloc.h>
#include <sys/shm.h>
#include <unistd.h>

#include <filesystem>

namespace rdmapmd::test {

inline ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

inline int segments_made() {
  int count = 0;
  shm_info all{};
  for (int index = shmctl(0, SHM_INFO, reinterpret_cast<shmid_ds*>(&all)); index >= 0; --index)
    if (shmid_ds status{}; shmctl(index, SHM_STAT, &status) >= 0 && status.shm_cpid == getpid()) ++count;
  return count;
}

// What a failure must not leave behind, beside the heap. The models see to memory that is freed or unmapped
// under a card.
inline std::tuple<unsigned, ptrdiff_t, int> holdings() {
  rte_malloc_socket_stats heap{};
  rte_malloc_get_socket_stats(0, &heap);
  return {heap.alloc_count, open_descriptors(), segments_made()};
}

}  // namespace rdmapmd::test
