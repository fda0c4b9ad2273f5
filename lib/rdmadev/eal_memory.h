#pragma once

#include <rte_malloc.h>

#include <memory_resource>
#include <new>

namespace rdmapmd {

// A memory resource on rte_malloc, for one NUMA node. It gives hugepages if EAL has any.
class EalMemory final : public std::pmr::memory_resource {
 public:
  explicit EalMemory(int socket) : socket_(socket) {}

 private:
  void* do_allocate(size_t size, size_t alignment) override {
    void* memory = rte_malloc_socket("rdmapmd", size, static_cast<unsigned>(alignment), socket_);
    if (memory == nullptr) throw std::bad_alloc();
    return memory;
  }
  void do_deallocate(void* memory, size_t /*size*/, size_t /*alignment*/) override { rte_free(memory); }
  [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override {
    return this == &other;
  }

  int socket_;
};

}  // namespace rdmapmd
