// Interposes dlsym(), for the registration caches of UCX, Open MPI and libfabric. They learn of unmapped
// memory by patching the code of munmap() and its relatives, which they look up with dlsym(RTLD_DEFAULT). If
// they patched our wrappers, they would miss the C library's own calls, such as that of free(), and go on
// using a stale MR.
#include <algorithm>
#include <array>
#include <string_view>

#include "verbs/interpose.h"

namespace {

using Dlsym = void*(void*, const char*);

constinit std::atomic<Dlsym*> next_dlsym = nullptr;

bool is_patched_by_caches(std::string_view name) {
  constexpr std::array<std::string_view, 9> kNames{"mmap",  "mmap64", "munmap", "mremap", "madvise",
                                                   "shmat", "shmdt",  "brk",    "sbrk"};
  return std::ranges::find(kNames, name) != kNames.end();
}

// The result passes through a volatile, so that this is not a tail call, and RTLD_NEXT means after the
// facade.
[[gnu::noinline]] void* after_facade(Dlsym* lookup, const char* name) {
  void* volatile address = lookup(RTLD_NEXT, name);
  return address;
}

}  // namespace

// Every other lookup must end in a tail call, since the C library finds the caller's scope by the return
// address.
RDMAPMD_INTERPOSE("dlsym", void* interposed_dlsym(void* handle, const char* name)) {
  Dlsym* lookup = next_dlsym.load(std::memory_order_relaxed);
  if (lookup == nullptr) {
    lookup = reinterpret_cast<Dlsym*>(dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34"));
    next_dlsym.store(lookup, std::memory_order_relaxed);
  }
  if (handle == RTLD_DEFAULT && is_patched_by_caches(name)) return after_facade(lookup, name);
  RDMAPMD_MUSTTAIL return lookup(handle, name);
}
