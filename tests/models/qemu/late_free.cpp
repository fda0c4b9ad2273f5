// Preloaded into QEMU 7.2, which can free the region of the config ports while a write to them is under way:
// a change of the memory map leaves the write's RCU section, and the proxy then drops the big lock. The write
// reads the region once more as it ends. So blocks of that size are kept for a while after they are freed.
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
