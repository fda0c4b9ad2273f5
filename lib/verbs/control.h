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
};

void enrol(const void* object, Record record);
void change_need(const void* object, const void* need);
// Those that are not null.
bool all_known(std::initializer_list<const void*> objects);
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
  if (object == nullptr || !all_known({object})) return with_errno(EINVAL);
  if (adapter_of(object).inherited()) return with_errno(EIO);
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
  *refused = request;
  if (adapter_of(queue).inherited()) return with_errno(EIO);
  const Adapter::Call call(adapter_of(queue), Adapter::Call::Kind::post);
  for (; *refused != nullptr; *refused = (*refused)->next)
    if (work(*refused) != 1) return with_errno(rte_errno);
  return 0;
}

// For an object that asynchronous events can name.
template <class Object>
std::function<void(bool)> free_when_acknowledged(Object* object, ibv_context* context) {
  return [=](bool wait) {
    context_of(context).events.withdraw_all_of(object->receipts);
    if (wait) object->receipts.wait_until_paid();
    delete object;
  };
}

}  // namespace rdmapmd::verbs
