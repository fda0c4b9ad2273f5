#include "reliability/allocation_faults.h"

#include <malloc.h>
#include <rte_errno.h>
#include <rte_malloc.h>
#include <rte_mbuf.h>

#include <atomic>
#include <new>

#include "models/rack.h"

namespace rdmapmd::test {
namespace {

thread_local AllocationFaults* faults = nullptr;
std::atomic<int64_t> bytes_in_use = 0;

AllocationFaults* current_faults() { return model::Rack::is_in_model ? nullptr : faults; }

bool should_fail_now() { return current_faults() != nullptr && current_faults()->should_fail(); }

void* account_block(void* block, int sign) {
  if (block == nullptr) return nullptr;
  bytes_in_use += sign * static_cast<int64_t>(malloc_usable_size(block));
  if (current_faults() != nullptr) current_faults()->live_blocks += sign;
  return block;
}

void* allocate_block(size_t size, std::align_val_t alignment = {}) {
  void* block = nullptr;
  if (should_fail_now() ||
      posix_memalign(&block, std::max<size_t>(static_cast<size_t>(alignment), 16), size) != 0)
    throw std::bad_alloc();
  return account_block(block, 1);
}

void free_block(void* block) { std::free(account_block(block, -1)); }

template <class Make, class... Args>
auto unless_failing(Make make, Args... args) -> decltype(make(args...)) {
  if (!should_fail_now()) return make(args...);
  rte_errno = ENOMEM;
  return nullptr;
}

}  // namespace

AllocationFaults::AllocationFaults(uint64_t first, bool persistent) : first_(first), persistent_(persistent) {
  faults = this;
}

AllocationFaults::~AllocationFaults() { faults = nullptr; }

int64_t bytes_on_heap() { return bytes_in_use; }

}  // namespace rdmapmd::test

using rdmapmd::test::free_block, rdmapmd::test::allocate_block, rdmapmd::test::unless_failing;

// A sanitizer defines every form of these operators, so each must be replaced: none falls back on another.
void* operator new(size_t size) { return allocate_block(size); }
void* operator new(size_t size, std::align_val_t alignment) { return allocate_block(size, alignment); }
void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept try {
  return allocate_block(size);
} catch (const std::bad_alloc&) {
  return nullptr;
}
void operator delete(void* block) noexcept { free_block(block); }
void operator delete(void* block, size_t /*size*/) noexcept { free_block(block); }
void operator delete(void* block, std::align_val_t /*alignment*/) noexcept { free_block(block); }
void operator delete(void* block, size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
  free_block(block);
}

extern "C" {

decltype(rte_malloc_socket) __real_rte_malloc_socket, __real_rte_zmalloc_socket;
decltype(rte_pktmbuf_pool_create) __real_rte_pktmbuf_pool_create;
decltype(rte_ring_create) __real_rte_ring_create;

void* __wrap_rte_malloc_socket(const char* type, size_t size, unsigned alignment, int socket) {
  return unless_failing(__real_rte_malloc_socket, type, size, alignment, socket);
}
void* __wrap_rte_zmalloc_socket(const char* type, size_t size, unsigned alignment, int socket) {
  return unless_failing(__real_rte_zmalloc_socket, type, size, alignment, socket);
}
rte_mempool* __wrap_rte_pktmbuf_pool_create(const char* name, unsigned count, unsigned cache, uint16_t own,
                                            uint16_t room, int socket) {
  return unless_failing(__real_rte_pktmbuf_pool_create, name, count, cache, own, room, socket);
}
rte_ring* __wrap_rte_ring_create(const char* name, unsigned count, int socket, unsigned flags) {
  return unless_failing(__real_rte_ring_create, name, count, socket, flags);
}
}
