#pragma once

#include <rte_malloc.h>
#include <sys/shm.h>
#include <unistd.h>

#include <filesystem>

namespace rdmapmd::test {

inline ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

// Counts the System V shared memory segments that this process created.
inline int shm_segments_created() {
  int count = 0;
  shm_info info{};
  for (int index = shmctl(0, SHM_INFO, reinterpret_cast<shmid_ds*>(&info)); index >= 0; --index)
    if (shmid_ds status{}; shmctl(index, SHM_STAT, &status) >= 0 && status.shm_cpid == getpid()) ++count;
  return count;
}

// Counts what a failed call must not leak, apart from the C++ heap: blocks of EAL's heap, file descriptors
// and System V segments. The card models check for DMA memory that is freed or unmapped while in use.
inline std::tuple<unsigned, ptrdiff_t, int> resource_usage() {
  rte_malloc_socket_stats heap{};
  rte_malloc_get_socket_stats(0, &heap);
  return {heap.alloc_count, open_descriptors(), shm_segments_created()};
}

}  // namespace rdmapmd::test
