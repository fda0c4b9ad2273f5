// Interposes the allocator, to revoke registered pages that it unmaps. glibc's malloc maps and unmaps memory
// internally, where interpose_mmap.cpp cannot see it.
#include <malloc.h>
#include <unistd.h>

#include <cstring>
#include <utility>

#include "verbs/interpose.h"
#include "verbs/region_index.h"

using rdmapmd::verbs::NextSymbol;
using rdmapmd::verbs::RegionIndex;

extern "C" void glibc_free(void* block) __asm__("__libc_free");
extern "C" char* program_break __asm__("__curbrk");

namespace {

constinit NextSymbol<void*(size_t)> next_malloc("malloc"), next_valloc("valloc");
constinit NextSymbol<void*(size_t, size_t)> next_calloc("calloc"), next_memalign("memalign"),
    next_aligned_alloc("aligned_alloc");
constinit NextSymbol<int(void**, size_t, size_t)> next_posix_memalign("posix_memalign");
constinit NextSymbol<void*(void*, size_t)> next_realloc("realloc");
constinit NextSymbol<void(void*)> next_free("free");
constinit NextSymbol<int(size_t)> next_malloc_trim("malloc_trim");
constinit NextSymbol<int(void*)> next_brk("brk");
constinit NextSymbol<void*(intptr_t)> next_sbrk("sbrk");

[[gnu::constructor]] void resolve_malloc_symbols() {
  resolve_all(next_free, next_malloc, next_valloc, next_calloc, next_memalign, next_aligned_alloc,
              next_posix_memalign, next_realloc, next_malloc_trim, next_brk, next_sbrk);
}

// True if glibc gave the block a mapping of its own. A flag in the size field before the block says so.
bool is_mmapped_block(const void* block) {
  constexpr size_t kIsMmapped = 2;
  return block != nullptr && next_free.get() == glibc_free &&
         (static_cast<const size_t*>(block)[-1] & kIsMmapped) != 0;
}

void revoke_if_mmapped(void* block, uint64_t up_to = UINT64_MAX) {
  if (!is_mmapped_block(block)) return;
  const size_t in_page = reinterpret_cast<uintptr_t>(block) % static_cast<size_t>(getpagesize());
  RegionIndex::revoke(static_cast<char*>(block) - in_page, malloc_usable_size(block) + in_page, up_to);
}

// Allocates a block. If it is a new mapping, an older region at its addresses must have lost its pages
// unnoticed, when glibc unmapped a thread's stack or heap. Those pages are revoked now.
template <class Allocate>
void* watch_new_block(Allocate allocate) {
  const uint64_t generation = RegionIndex::generation();
  if (generation == 0) return allocate();
  void* block = allocate();
  revoke_if_mmapped(block, generation);
  return block;
}

// Revokes the pages that the heap loses during a scope, when the program break moves down. The loss is seen
// only afterwards, when another thread may have registered the addresses again, so newer regions are spared.
class HeapTrimGuard {
 public:
  ~HeapTrimGuard() {
    if (char* now = top(); now < before_)
      RegionIndex::revoke(now, static_cast<size_t>(before_ - now), generation_);
  }

 private:
  static char* top() { return std::atomic_ref(program_break).load(std::memory_order_relaxed); }

  char* before_ = top();
  uint64_t generation_ = RegionIndex::generation();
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
  // dlsym() calls free() for its last error message. That nested call leaks the block.
  [[gnu::tls_model("initial-exec")]] static thread_local bool resolving = false;
  if (!next_free.is_resolved()) [[unlikely]] {
    if (std::exchange(resolving, true)) return;
    next_free.get();
  }
  if (RegionIndex::generation() == 0) return next_free.get()(block);
  revoke_if_mmapped(block);
  const HeapTrimGuard trim;
  next_free.get()(block);
}

// glibc could move a registered mapping before we had revoked its pages, so such a block is copied here
// instead.
RDMAPMD_INTERPOSE("realloc", void* interposed_realloc(void* block, size_t size)) {
  if (RegionIndex::generation() == 0) return next_realloc.get()(block, size);
  const size_t before = is_mmapped_block(block) ? malloc_usable_size(block) : 0;
  if (!RegionIndex::overlaps(block, before)) {
    const HeapTrimGuard trim;
    return watch_new_block([=] { return next_realloc.get()(block, size); });
  }
  if (size != 0 && size <= before) return block;
  void* copy = size != 0 ? interposed_malloc(size) : nullptr;
  if (copy != nullptr) std::memcpy(copy, block, before);
  if (copy != nullptr || size == 0) interposed_free(block);
  return copy;
}

RDMAPMD_INTERPOSE("malloc_trim", int interposed_malloc_trim(size_t pad)) {
  const HeapTrimGuard trim;
  return next_malloc_trim.get()(pad);
}

RDMAPMD_INTERPOSE("brk", int interposed_brk(void* end)) {
  const HeapTrimGuard trim;
  return next_brk.get()(end);
}

RDMAPMD_INTERPOSE("sbrk", void* interposed_sbrk(intptr_t change)) {
  const HeapTrimGuard trim;
  return next_sbrk.get()(change);
}
