#include "verbs/control.h"

#include <unordered_map>

namespace rdmapmd::verbs {
namespace {

struct Entry {
  Record record;
  uint32_t users = 0;
};

struct Books {
  std::mutex mutex;
  std::unordered_map<const void*, Entry> entries;

  void count_needs(const Record& record, int change) {
    for (const void* need : record.needs)
      if (need != nullptr) entries.at(need).users += static_cast<uint32_t>(change);
  }
};

// Never destroyed, since threads may use it while the process exits.
Books& books() {
  static Books* const instance = [] {
    const auto unlock = [] { books().mutex.unlock(); };
    pthread_atfork([] { books().mutex.lock(); }, unlock, unlock);
    return new Books;
  }();
  return *instance;
}

ibv_context* owner_of(const void* object) {
  const std::scoped_lock lock(books().mutex);
  const auto found = books().entries.find(object);
  return found == books().entries.end() ? nullptr : found->second.record.context;
}

int destroy(const void* object, bool wait) {
  ibv_context* context = owner_of(object);
  if (context == nullptr) return EINVAL;
  if (adapter_of(context).inherited()) return EIO;
  std::function<void(bool)> free;
  {
    const Adapter::Call call(adapter_of(context));
    const std::scoped_lock lock(books().mutex);
    const auto found = books().entries.find(object);
    if (found == books().entries.end()) return EINVAL;
    auto& [record, users] = found->second;
    if (const int error = users != 0 ? EBUSY : record.retire(); error != 0) return error;
    books().count_needs(record, -1);
    free = std::move(record.free);
    books().entries.erase(found);
  }
  free(wait);
  return 0;
}

}  // namespace

void enrol(const void* object, Record record) {
  const std::scoped_lock lock(books().mutex);
  books().count_needs(record, 1);
  books().entries[object] = {std::move(record)};
}

void change_need(const void* object, const void* need) {
  const std::scoped_lock lock(books().mutex);
  Record& record = books().entries.at(object).record;
  books().count_needs(record, -1);
  record.needs = {need};
  books().count_needs(record, 1);
}

bool all_known(std::initializer_list<const void*> objects) {
  return std::ranges::all_of(
      objects, [](const void* object) { return object == nullptr || owner_of(object) != nullptr; });
}

int destroy(const void* object) { return with_errno(destroy(object, true)); }

// Each pass frees what nothing else needs.
void destroy_all_of(ibv_context* context) {
  for (bool any = true; any;) {
    std::vector<const void*> left;
    {
      const std::scoped_lock lock(books().mutex);
      for (const auto& [object, entry] : books().entries)
        if (entry.record.context == context && object != context) left.push_back(object);
    }
    any = std::ranges::count_if(left, [](const void* object) { return destroy(object, false) == 0; }) != 0;
  }
}

}  // namespace rdmapmd::verbs
