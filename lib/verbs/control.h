// What all control calls do: refuse objects that are stale or the parent process's, take the group, and keep
// the books from which EBUSY and the clean-up of a context follow.
#pragma once

#include <rte_errno.h>

#include "verbs/objects.h"

namespace rdmapmd::verbs {

struct Record {
  ibv_context* context;
  // Frees the native side, and returns 0 or an errno.
  std::function<int()> retire;
  // Frees the rest. It runs without the group, since it may wait for the application.
  std::function<void(bool wait)> free = [](bool) {};
  std::array<const void*, 2> needs{};
  // When its context is closed, undoes what would make `retire` refuse.
  void (*release)(const void* object) = nullptr;
};

// For the holder of a Call. If it throws, it has destroyed the object.
void enrol(const void* object, Record record);
void change_need(const void* object, const void* need);
// Null unless the object exists.
RDMAPMD_SHARED ibv_context* owner_of(const void* object);
// Those that are not null.
bool all_belong_to(ibv_context* context, std::initializer_list<const void*> objects);
// These return 0 or an errno.
int destroy(const void* object);
void destroy_all_of(ibv_context* context);

inline int with_errno(int error) {
  if (error != 0) errno = error;
  return error;
}

// `work` returns 0 or an errno, and so does this.
template <class Object, class Work>
int control(Object* object, Work work) {
  if (owner_of(object) == nullptr) return with_errno(EINVAL);
  if (!adapter_of(object).usable()) return with_errno(EIO);
  try {
    const Adapter::Call call(adapter_of(object));
    return with_errno(work());
  } catch (const std::bad_alloc&) {
    return with_errno(ENOMEM);
  }
}

// `work` sets its argument, and returns 0 or an errno.
template <class Made, class Object, class Work>
Made* create(Object* owner, Work work) {
  Made* made = nullptr;
  return control(owner, [&] { return work(made); }) == 0 ? made : nullptr;
}

// For data calls, which trust their object. `work` posts one request.
template <class Object, class Request, class Work>
int post_list(Object* queue, Request* request, Request** refused, Work work) {
  int error = EIO;
  if (!adapter_of(queue).inherited()) {
    Adapter::Call call(adapter_of(queue), Adapter::Call::Kind::post);
    while (request != nullptr && work(request) == 1) request = request->next;
    if (request == nullptr) return 0;
    error = rte_errno;
    call.kind = Adapter::Call::Kind::refused_post;
  }
  if (refused != nullptr) *refused = request;
  return with_errno(error);
}

// For an object that asynchronous events can name. `status` is that of the native call that destroyed it.
inline int withdraw_events(int status, ibv_context* context, Receipts& receipts) {
  if (status == 0) context_of(context).events.withdraw_all_of(receipts);
  return -status;
}

template <class Object>
std::function<void(bool)> free_when_acknowledged(Object* object) {
  return [object](bool wait) {
    if (wait) object->wait_for_acknowledgements();
    free_queue(object);
  };
}

}  // namespace rdmapmd::verbs
