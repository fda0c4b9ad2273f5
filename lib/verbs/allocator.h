#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <new>

namespace rdmapmd::verbs {

// Frees what Allocator::make() has made.
template <class Queue>
void free_queue(Queue* queue);

// The functions that a parent domain was given. Without them, or where they decline, memory is the heap's.
struct Allocator {
  // Verbs puts the kernel driver's id in the high half, and we have none.
  static constexpr uint64_t kResourceType = 0;

  // The queue keeps in its `allocator` how it is to be freed.
  template <class Queue>
  [[nodiscard]] std::unique_ptr<Queue, void (*)(Queue*)> make() const {
    void* place = alloc != nullptr ? alloc(pd, context, sizeof(Queue), alignof(Queue), kResourceType)
                                   : IBV_ALLOCATOR_USE_DEFAULT;
    if (place == nullptr) throw std::bad_alloc();
    if (place == IBV_ALLOCATOR_USE_DEFAULT) return {new Queue(), free_queue};
    auto* queue = new (place) Queue();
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
