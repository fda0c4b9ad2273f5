// An LD_PRELOAD workaround for a use-after-free in QEMU 7.2. QEMU can free the memory region of the PCI
// config ports during a write to them: a change of the memory map leaves the write's RCU section, and the
// proxy device then drops the big QEMU lock. The write reads the region once more as it ends. So this free()
// delays the release of blocks of that size.
#include <malloc.h>

#include <array>
#include <atomic>

extern "C" void __libc_free(void* block);

extern "C" void free(void* block) noexcept {
  static std::array<std::atomic<void*>, 4096> kept;
  static std::atomic<size_t> next;
  const size_t size = malloc_usable_size(block);
  __libc_free(size > 8192 && size < 9216 ? kept[next++ % kept.size()].exchange(block) : block);
}
