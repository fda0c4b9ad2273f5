#include "reliability/shortage.h"

#include <malloc.h>
#include <rte_errno.h>
#include <rte_malloc.h>
#include <rte_mbuf.h>

#include <atomic>
#include <new>

#include "models/rack.h"

namespace rdmapmd::test {
namespace {

thread_local Shortage* shortage = nullptr;
std::atomic<int64_t> bytes_in_use = 0;

Shortage* current_shortage() { return model::Rack::is_in_model ? nullptr : shortage; }

bool is_refused() { return current_shortage() != nullptr && current_shortage()->refuses(); }

void* note_block(void* block, int sign) {
  if (block == nullptr) return nullptr;
  bytes_in_use += sign * static_cast<int64_t>(malloc_usable_size(block));
  if (current_shortage() != nullptr) current_shortage()->kept += sign;
  return block;
}

void* take_block(size_t size, std::align_val_t alignment = {}) {
  void* block = nullptr;
  if (is_refused() || posix_memalign(&block, std::max<size_t>(static_cast<size_t>(alignment), 16), size) != 0)
    throw std::bad_alloc();
  return note_block(block, 1);
}

void give_block(void* block) { std::free(note_block(block, -1)); }

template <class Make, class... Args>
auto unless_refused(Make make, Args... args) -> decltype(make(args...)) {
  if (!is_refused()) return make(args...);
  rte_errno = ENOMEM;
  return nullptr;
}

}  // namespace

Shortage::Shortage(uint64_t first, bool lasts) : first_(first), lasts_(lasts) { shortage = this; }

Shortage::~Shortage() { shortage = nullptr; }

int64_t bytes_on_heap() { return bytes_in_use; }

}  // namespace rdmapmd::test

using rdmapmd::test::give_block, rdmapmd::test::take_block, rdmapmd::test::unless_refused;

// A sanitizer defines every form, so none can be left to call another.
void* operator new(size_t size) { return take_block(size); }
void* operator new(size_t size, std::align_val_t alignment) { return take_block(size, alignment); }
void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept try {
  return take_block(size);
} catch (const std::bad_alloc&) {
  return nullptr;
}
void operator delete(void* block) noexcept { give_block(block); }
void operator delete(void* block, size_t /*size*/) noexcept { give_block(block); }
void operator delete(void* block, std::align_val_t /*alignment*/) noexcept { give_block(block); }
void operator delete(void* block, size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
  give_block(block);
}

extern "C" {

decltype(rte_malloc_socket) __real_rte_malloc_socket, __real_rte_zmalloc_socket;
decltype(rte_pktmbuf_pool_create) __real_rte_pktmbuf_pool_create;
decltype(rte_ring_create) __real_rte_ring_create;

void* __wrap_rte_malloc_socket(const char* type, size_t size, unsigned alignment, int socket) {
  return unless_refused(__real_rte_malloc_socket, type, size, alignment, socket);
}
void* __wrap_rte_zmalloc_socket(const char* type, size_t size, unsigned alignment, int socket) {
  return unless_refused(__real_rte_zmalloc_socket, type, size, alignment, socket);
}
rte_mempool* __wrap_rte_pktmbuf_pool_create(const char* name, unsigned count, unsigned cache, uint16_t own,
                                            uint16_t room, int socket) {
  return unless_refused(__real_rte_pktmbuf_pool_create, name, count, cache, own, room, socket);
}
rte_ring* __wrap_rte_ring_create(const char* name, unsigned count, int socket, unsigned flags) {
  return unless_refused(__real_rte_ring_create, name, count, socket, flags);
}
}
