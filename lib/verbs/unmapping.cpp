// The C library's calls that take pages away. Each first revokes them from the regions that have them, so
// that no access can reach what is mapped there next.
#include <malloc.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cinttypes>
#include <fstream>
#include <utility>

#include "support/cancellation.h"
#include "support/result.h"
#include "verbs/interpose.h"
#include "verbs/region_index.h"

using rdmapmd::verbs::Next;
using rdmapmd::verbs::RegionIndex;

extern "C" void glibc_free(void* block) __asm__("__libc_free");
extern "C" char* program_break __asm__("__curbrk");

namespace {

constinit Next<void*(void*, size_t, int, int, int, off_t)> next_mmap("mmap64");
constinit Next<int(void*, size_t)> next_munmap("munmap");
constinit Next<void*(void*, size_t, size_t, int, ...)> next_mremap("mremap");
constinit Next<int(void*, size_t, int)> next_madvise("madvise");
constinit Next<void*(int, const void*, int)> next_shmat("shmat");
constinit Next<int(const void*)> next_shmdt("shmdt");
constinit Next<long(long, ...)> next_syscall("syscall");
constinit Next<void(void*)> next_free("free");
constinit Next<void*(void*, size_t)> next_realloc("realloc");

// Early, since dlsym() is not safe in an allocator or a signal handler.
[[gnu::constructor]] void find_unmapping_calls() {
  const auto find = [](auto&... calls) { (calls.get(), ...); };
  find(next_free, next_realloc, next_mmap, next_munmap, next_mremap, next_madvise, next_shmat, next_shmdt,
       next_syscall);
}

// The kernel refuses an address that does not start a page.
void before_munmap(const void* address, size_t length) {
  if (RegionIndex::version() != 0 &&
      reinterpret_cast<uintptr_t>(address) % static_cast<size_t>(getpagesize()) == 0)
    RegionIndex::revoke(address, length);
}

void before_mmap(const void* address, size_t length, int flags) {
  if ((flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == MAP_FIXED) before_munmap(address, length);
}

// Pages that may move count as moved.
void before_mremap(const void* address, size_t length, size_t new_length, int flags, const void* target) {
  if ((flags & MREMAP_FIXED) != 0) before_munmap(target, new_length);
  if ((flags & MREMAP_MAYMOVE) != 0 && (new_length > length || flags != MREMAP_MAYMOVE))
    before_munmap(address, length);
  else if (new_length < length)
    RegionIndex::revoke(static_cast<const char*>(address) + new_length, length - new_length);
}

void before_madvise(const void* address, size_t length, int advice) {
  if (advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED || advice == MADV_FREE ||
      advice == MADV_REMOVE)
    before_munmap(address, length);
}

void before_shmat(int id, const void* address, int flags) {
  if (shmid_ds segment{}; (flags & SHM_REMAP) != 0 && shmctl(id, IPC_STAT, &segment) == 0)
    before_munmap(address, segment.shm_segsz);
}

// Only the kernel knows how long the segment is.
void before_shmdt(const void* address) {
  if (RegionIndex::version() == 0) return;
  const rdmapmd::NoCancellation whole;
  const auto start = reinterpret_cast<uintptr_t>(address);
  rdmapmd::try_quietly([start] {
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      uintptr_t begin = 0, end = 0, offset = 0;
      // NOLINTNEXTLINE(cert-err34-c): the kernel writes the numbers
      if (std::sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR " %*s %" SCNxPTR, &begin, &end, &offset) == 3 &&
          begin - offset == start && line.find("/SYSV") != std::string::npos)
        RegionIndex::revoke(reinterpret_cast<void*>(begin), end - begin);
    }
  });
}

// glibc unmaps without calling munmap(). A flag before a block says that it has a mapping of its own.
bool has_own_mapping(const void* block) {
  constexpr size_t kIsMmapped = 2;
  return block != nullptr && next_free.get() == glibc_free &&
         (static_cast<const size_t*>(block)[-1] & kIsMmapped) != 0;
}

// From the page that `from` is in.
void revoke_block(char* from, size_t length) {
  const size_t in_page = reinterpret_cast<uintptr_t>(from) % static_cast<size_t>(getpagesize());
  RegionIndex::revoke(from - in_page, length + in_page);
}

// glibc also gives back the top of the heap. That shows only afterwards, when another thread may have
// registered it anew.
class HeapTrim {
 public:
  ~HeapTrim() {
    if (char* now = top(); now < before_)
      RegionIndex::revoke(now, static_cast<size_t>(before_ - now), version_);
  }

 private:
  static char* top() { return std::atomic_ref(program_break).load(std::memory_order_relaxed); }

  char* before_ = top();
  uint64_t version_ = RegionIndex::version();
};

}  // namespace

RDMAPMD_INTERPOSE("munmap", int interposed_munmap(void* address, size_t length)) {
  before_munmap(address, length);
  return next_munmap.get()(address, length);
}

RDMAPMD_INTERPOSE("mmap64", void* interposed_mmap64(void* address, size_t length, int rights, int flags,
                                                    int fd, off_t offset)) {
  before_mmap(address, length, flags);
  const uint64_t version = RegionIndex::version();
  void* mapped = next_mmap.get()(address, length, rights, flags, fd, offset);
  // A region that has these addresses lost them in a way that we cannot see, as a thread's stack goes.
  if (mapped != MAP_FAILED) RegionIndex::revoke(mapped, length, version);
  return mapped;
}

RDMAPMD_INTERPOSE("mmap", void* interposed_mmap(void* address, size_t length, int rights, int flags, int fd,
                                                off_t offset)) {
  return interposed_mmap64(address, length, rights, flags, fd, offset);
}

RDMAPMD_INTERPOSE("mremap", void* interposed_mremap(void* address, size_t length, size_t new_length,
                                                    int flags, void* target)) {
  before_mremap(address, length, new_length, flags, target);
  return next_mremap.get()(address, length, new_length, flags, target);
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

// Allocators, and libraries that hook the calls above, come this way.
RDMAPMD_INTERPOSE("syscall", long interposed_syscall(long number, size_t a, size_t b, size_t c, size_t d,
                                                     size_t e, size_t f)) {
  const auto pointer = [](size_t word) { return reinterpret_cast<const void*>(word); };
  switch (number) {
    case SYS_munmap: before_munmap(pointer(a), b); break;
    case SYS_mmap: before_mmap(pointer(a), b, static_cast<int>(d)); break;
    case SYS_mremap: before_mremap(pointer(a), b, c, static_cast<int>(d), pointer(e)); break;
    case SYS_madvise: before_madvise(pointer(a), b, static_cast<int>(c)); break;
    case SYS_shmat: before_shmat(static_cast<int>(a), pointer(b), static_cast<int>(c)); break;
    case SYS_shmdt: before_shmdt(pointer(a)); break;
    default: break;
  }
  return next_syscall.get()(number, a, b, c, d, e, f);
}

RDMAPMD_INTERPOSE("free", void interposed_free(void* block)) {
  // dlsym() itself frees its last error message, which is then leaked.
  [[gnu::tls_model("initial-exec")]] static thread_local bool searching = false;
  if (!next_free.is_found()) [[unlikely]] {
    if (std::exchange(searching, true)) return;
    next_free.get();
  }
  if (RegionIndex::version() == 0) return next_free.get()(block);
  if (has_own_mapping(block)) revoke_block(static_cast<char*>(block), malloc_usable_size(block));
  const HeapTrim trim;
  next_free.get()(block);
}

RDMAPMD_INTERPOSE("realloc", void* interposed_realloc(void* block, size_t size)) {
  if (RegionIndex::version() == 0) return next_realloc.get()(block, size);
  if (has_own_mapping(block)) {
    const size_t before = malloc_usable_size(block);
    if (size == 0 || size > before)
      revoke_block(static_cast<char*>(block), before);
    else
      RegionIndex::revoke(static_cast<char*>(block) + size, before - size);
  }
  const HeapTrim trim;
  return next_realloc.get()(block, size);
}
