// glibc's allocator maps and unmaps without the calls of unmapping.cpp, so its own calls are watched too.
#include <malloc.h>
#include <unistd.h>

#include <cstring>
#include <utility>

#include "verbs/interpose.h"
#include "verbs/region_index.h"

using rdmapmd::verbs::Next;
using rdmapmd::verbs::RegionIndex;

extern "C" void glibc_free(void* block) __asm__("__libc_free");
extern "C" char* program_break __asm__("__curbrk");

namespace {

constinit Next<void*(size_t)> next_malloc("malloc"), next_valloc("valloc");
constinit Next<void*(size_t, size_t)> next_calloc("calloc"), next_memalign("memalign"),
    next_aligned_alloc("aligned_alloc");
constinit Next<int(void**, size_t, size_t)> next_posix_memalign("posix_memalign");
constinit Next<void*(void*, size_t)> next_realloc("realloc");
constinit Next<void(void*)> next_free("free");
constinit Next<int(size_t)> next_malloc_trim("malloc_trim");
constinit Next<int(void*)> next_brk("brk");
constinit Next<void*(intptr_t)> next_sbrk("sbrk");

[[gnu::constructor]] void find_heap_calls() {
  find_all(next_free, next_malloc, next_valloc, next_calloc, next_memalign, next_aligned_alloc,
           next_posix_memalign, next_realloc, next_malloc_trim, next_brk, next_sbrk);
}

// A flag before a block says so.
bool has_own_mapping(const void* block) {
  constexpr size_t kIsMmapped = 2;
  return block != nullptr && next_free.get() == glibc_free &&
         (static_cast<const size_t*>(block)[-1] & kIsMmapped) != 0;
}

void revoke_own_mapping(void* block, uint64_t up_to = UINT64_MAX) {
  if (!has_own_mapping(block)) return;
  const size_t in_page = reinterpret_cast<uintptr_t>(block) % static_cast<size_t>(getpagesize());
  RegionIndex::revoke(static_cast<char*>(block) - in_page, malloc_usable_size(block) + in_page, up_to);
}

// A region that has the addresses of a new mapping has lost its own, with a thread's stack or heap.
template <class Allocate>
void* watch_new_block(Allocate allocate) {
  const uint64_t version = RegionIndex::version();
  if (version == 0) return allocate();
  void* block = allocate();
  revoke_own_mapping(block, version);
  return block;
}

// That the top of the heap has gone shows only afterwards, when another thread may have registered it anew.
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

RDMAPMD_INTERPOSE("malloc", void* interposed_malloc(size_t size)) {
  return watch_new_block([=] { return next_malloc.get()(size); });
}

RDMAPMD_INTERPOSE("valloc", void* interposed_valloc(size_t size)) {
  return watch_new_block([=] { return next_valloc.get()(size); });
}

RDMAPMD_INTERPOSE("calloc", void* interposed_calloc(size_t count, size_t size)) {
  return watch_new_block([=] { return next_calloc.get()(count, size); });
}

RDMAPMD_INTERPOSE("memalign", void* interposed_memalign(size_t alignment, size_t size)) {
  return watch_new_block([=] { return next_memalign.get()(alignment, size); });
}

RDMAPMD_INTERPOSE("aligned_alloc", void* interposed_aligned_alloc(size_t alignment, size_t size)) {
  return watch_new_block([=] { return next_aligned_alloc.get()(alignment, size); });
}

RDMAPMD_INTERPOSE("posix_memalign",
                  int interposed_posix_memalign(void** block, size_t alignment, size_t size)) {
  int error = 0;
  watch_new_block(
      [&] { return (error = next_posix_memalign.get()(block, alignment, size)) == 0 ? *block : nullptr; });
  return error;
}

RDMAPMD_INTERPOSE("free", void interposed_free(void* block)) {
  // dlsym() itself frees its last error message, which is then leaked.
  [[gnu::tls_model("initial-exec")]] static thread_local bool searching = false;
  if (!next_free.is_found()) [[unlikely]] {
    if (std::exchange(searching, true)) return;
    next_free.get();
  }
  if (RegionIndex::version() == 0) return next_free.get()(block);
  revoke_own_mapping(block);
  const HeapTrim trim;
  next_free.get()(block);
}

// glibc would move a registered mapping before we could know that it does, so that is copied here.
RDMAPMD_INTERPOSE("realloc", void* interposed_realloc(void* block, size_t size)) {
  if (RegionIndex::version() == 0) return next_realloc.get()(block, size);
  const size_t before = has_own_mapping(block) ? malloc_usable_size(block) : 0;
  if (!RegionIndex::overlaps(block, before)) {
    const HeapTrim trim;
    return watch_new_block([=] { return next_realloc.get()(block, size); });
  }
  if (size != 0 && size <= before) return block;
  void* copy = size != 0 ? interposed_malloc(size) : nullptr;
  if (copy != nullptr) std::memcpy(copy, block, before);
  if (copy != nullptr || size == 0) interposed_free(block);
  return copy;
}

RDMAPMD_INTERPOSE("malloc_trim", int interposed_malloc_trim(size_t pad)) {
  const HeapTrim trim;
  return next_malloc_trim.get()(pad);
}

RDMAPMD_INTERPOSE("brk", int interposed_brk(void* end)) {
  const HeapTrim trim;
  return next_brk.get()(end);
}

RDMAPMD_INTERPOSE("sbrk", void* interposed_sbrk(intptr_t change)) {
  const HeapTrim trim;
  return next_sbrk.get()(change);
}
