// The custom allocator of a parent domain (ibv_alloc_parent_domain), which supplies the memory of CQs, SRQs
// and QPs.
#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <new>

namespace rdmapmd::verbs {

// Frees what Allocator::make() has made.
template <class Queue>
void free_queue(Queue* queue);

// A parent domain's `alloc` and `free` callbacks. Memory comes from the heap if there are none, or if `alloc`
// returns IBV_ALLOCATOR_USE_DEFAULT.
struct Allocator {
  // The upper 32 bits of a resource type are the kernel driver's id, and we have no kernel driver.
  static constexpr uint64_t kResourceType = 0;

  // Constructs a queue, whose `allocator` member records how to free it.
  template <class Queue>
  [[nodiscard]] std::unique_ptr<Queue, void (*)(Queue*)> make() const {
    void* memory = alloc != nullptr ? alloc(pd, context, sizeof(Queue), alignof(Queue), kResourceType)
                                    : IBV_ALLOCATOR_USE_DEFAULT;
    if (memory == nullptr) throw std::bad_alloc();
    if (memory == IBV_ALLOCATOR_USE_DEFAULT) return {new Queue(), free_queue};
    auto* queue = new (memory) Queue();
    queue->allocator = *this;
    return {queue, free_queue};
  }

  decltype(ibv_parent_domain_init_attr::alloc) alloc = nullptr;
  decltype(ibv_parent_domain_init_attr::free) free = nullptr;
  ibv_pd* pd = nullptr;
  void* context = nullptr;
};

template <class Queue>
void free_queue(Queue* queue) {
  const Allocator from = queue->allocator;
  if (from.free == nullptr) return delete queue;
  queue->~Queue();
  from.free(from.pd, from.context, queue, Allocator::kResourceType);
}

}  // namespace rdmapmd::verbs
