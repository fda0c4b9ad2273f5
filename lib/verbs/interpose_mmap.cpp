// Interposes the C library's calls that unmap or discard pages. Each first revokes the pages from the regions
// that cover them, so that the adapter cannot access what is mapped there next.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cinttypes>
#include <cstdio>
#include <span>
#include <utility>

#include "support/cancellation.h"
#include "verbs/event_fd.h"
#include "verbs/interpose.h"
#include "verbs/region_index.h"

using rdmapmd::verbs::NextSymbol;
using rdmapmd::verbs::RegionIndex;

namespace {

constinit NextSymbol<void*(void*, size_t, int, int, int, off_t)> next_mmap("mmap64");
constinit NextSymbol<int(void*, size_t)> next_munmap("munmap");
constinit NextSymbol<void*(void*, size_t, size_t, int, ...)> next_mremap("mremap");
constinit NextSymbol<int(void*, size_t, int)> next_madvise("madvise");
constinit NextSymbol<void*(int, const void*, int)> next_shmat("shmat");
constinit NextSymbol<int(const void*)> next_shmdt("shmdt");
constinit NextSymbol<long(long, ...)> next_syscall("syscall");

[[gnu::constructor]] void resolve_mmap_symbols() {
  resolve_all(next_mmap, next_munmap, next_mremap, next_madvise, next_shmat, next_shmdt, next_syscall);
}

// One line of /proc/self/maps.
struct Mapping {
  uintptr_t begin, end, offset;
  bool shared;
};

// Visits each mapping of the process. It allocates nothing, since an allocator may be the caller. Returns
// false if /proc is missing.
template <class Visit>
bool for_each_mapping(Visit visit) {
  const rdmapmd::NoCancellation no_cancel;
  const int error = errno;
  const int maps = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
  std::array<char, 1024> text;
  std::array<char, 64> line;  // only the start of a line is needed
  size_t used = 0;
  for (ssize_t size = 0; (size = read(maps, text.data(), text.size())) > 0;) {
    for (const char next : std::span(text).first(static_cast<size_t>(size))) {
      if (used + 1 < line.size()) line[used++] = next;
      if (next != '\n') continue;
      line[std::exchange(used, 0)] = '\0';
      Mapping mapping{};
      char sharing = 0;
      // NOLINTNEXTLINE(cert-err34-c): the kernel writes the numbers
      std::sscanf(line.data(), "%" SCNxPTR "-%" SCNxPTR " %*3c%c %" SCNxPTR, &mapping.begin, &mapping.end,
                  &sharing, &mapping.offset);
      mapping.shared = sharing == 's';
      visit(mapping);
    }
  }
  close(maps);
  errno = error;
  return maps >= 0;
}

void revoke_between(uintptr_t begin, uintptr_t end) {
  if (begin < end) RegionIndex::revoke(reinterpret_cast<void*>(begin), end - begin);
}

// The kernel fails the call if the address is not page-aligned, so nothing is revoked then.
void before_munmap(const void* address, size_t length) {
  if (RegionIndex::generation() != 0 &&
      reinterpret_cast<uintptr_t>(address) % static_cast<size_t>(getpagesize()) == 0)
    RegionIndex::revoke(address, length);
}

void before_mmap(const void* address, size_t length, int flags) {
  if ((flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == MAP_FIXED) before_munmap(address, length);
}

// Runs mremap(), which `call` makes with the flags that it is given. A registered mapping is moved only if it
// cannot grow in place.
template <class Call>
auto remap(void* address, size_t length, size_t new_length, int flags, void* target, Call call) {
  const bool grows = flags == MREMAP_MAYMOVE && new_length > length;
  if (grows && RegionIndex::overlaps(address, length) && call(0) == address) return address;
  if ((flags & MREMAP_FIXED) != 0) before_munmap(target, new_length);
  if (grows || (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0)
    before_munmap(address, length);
  else if (new_length < length)
    RegionIndex::revoke(static_cast<char*>(address) + new_length, length - new_length);
  return call(flags);
}

// MADV_REMOVE discards the pages of a shared mapping. MADV_DONTNEED and MADV_FREE discard only private pages.
void before_madvise(const void* address, size_t length, int advice) {
  if (advice == MADV_REMOVE) return before_munmap(address, length);
  const bool discards = advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED || advice == MADV_FREE;
  if (!discards || !RegionIndex::overlaps(address, length)) return;
  const auto begin = reinterpret_cast<uintptr_t>(address);
  const auto revoke_private = [=](const Mapping& mapping) {
    if (!mapping.shared)
      revoke_between(std::max(begin, mapping.begin), std::min(begin + length, mapping.end));
  };
  if (!for_each_mapping(revoke_private)) before_munmap(address, length);
}

void before_shmat(int id, const void* address, int flags) {
  if (shmid_ds segment{}; (flags & SHM_REMAP) != 0 && shmctl(id, IPC_STAT, &segment) == 0)
    before_munmap(address, segment.shm_segsz);
}

// shmdt() is given no length, so the segment's mappings are looked up.
void before_shmdt(const void* address) {
  if (RegionIndex::generation() == 0) return;
  for_each_mapping([start = reinterpret_cast<uintptr_t>(address)](const Mapping& mapping) {
    if (mapping.shared && mapping.begin - mapping.offset == start) revoke_between(mapping.begin, mapping.end);
  });
}

}  // namespace

RDMAPMD_INTERPOSE("munmap", int interposed_munmap(void* address, size_t length)) {
  before_munmap(address, length);
  return next_munmap.get()(address, length);
}

RDMAPMD_INTERPOSE("mmap64", void* interposed_mmap64(void* address, size_t length, int prot, int flags, int fd,
                                                    off_t offset)) {
  before_mmap(address, length, flags);
  const uint64_t generation = RegionIndex::generation();
  void* mapped = next_mmap.get()(address, length, prot, flags, fd, offset);
  // An older region at these addresses must have lost its pages unnoticed, when glibc unmapped a thread's
  // stack or heap.
  if (mapped != MAP_FAILED) RegionIndex::revoke(mapped, length, generation);
  return mapped;
}

RDMAPMD_INTERPOSE("mmap", void* interposed_mmap(void* address, size_t length, int prot, int flags, int fd,
                                                off_t offset)) {
  return interposed_mmap64(address, length, prot, flags, fd, offset);
}

RDMAPMD_INTERPOSE("mremap", void* interposed_mremap(void* address, size_t length, size_t new_length,
                                                    int flags, void* target)) {
  return remap(address, length, new_length, flags, target,
               [=](int with) { return next_mremap.get()(address, length, new_length, with, target); });
}

RDMAPMD_INTERPOSE("madvise", int interposed_madvise(void* address, size_t length, int advice)) {
  before_madvise(address, length, advice);
  return next_madvise.get()(address, length, advice);
}

RDMAPMD_INTERPOSE("shmat", void* interposed_shmat(int id, const void* address, int flags)) {
  before_shmat(id, address, flags);
  return next_shmat.get()(id, address, flags);
}

RDMAPMD_INTERPOSE("shmdt", int interposed_shmdt(const void* address)) {
  before_shmdt(address);
  return next_shmdt.get()(address);
}

// Some allocators, and libraries that hook the calls above, make these calls through syscall().
RDMAPMD_INTERPOSE("syscall", long interposed_syscall(long number, size_t a, size_t b, size_t c, size_t d,
                                                     size_t e, size_t f)) {
  const auto pointer = [](size_t word) { return reinterpret_cast<void*>(word); };
  switch (number) {
    case SYS_munmap: before_munmap(pointer(a), b); break;
    case SYS_mmap: before_mmap(pointer(a), b, static_cast<int>(d)); break;
    case SYS_mremap:
      return reinterpret_cast<long>(remap(pointer(a), b, c, static_cast<int>(d), pointer(e), [=](int flags) {
        return reinterpret_cast<void*>(next_syscall.get()(number, a, b, c, static_cast<size_t>(flags), e));
      }));
    case SYS_madvise: before_madvise(pointer(a), b, static_cast<int>(c)); break;
    case SYS_shmat: before_shmat(static_cast<int>(a), pointer(b), static_cast<int>(c)); break;
    case SYS_shmdt: before_shmdt(pointer(a)); break;
    default: break;
  }
  const long result = next_syscall.get()(number, a, b, c, d, e, f);
#ifdef SYS_dup2
  if (number == SYS_dup2) rdmapmd::verbs::count_close();
#endif
  if (number == SYS_close || number == SYS_close_range || number == SYS_dup3) rdmapmd::verbs::count_close();
  return result;
}
