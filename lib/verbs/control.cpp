#include "verbs/control.h"

#include <unordered_map>

#include "support/rollback.h"

namespace rdmapmd::verbs {
namespace {

struct Entry : OfContext {
  const void* object = nullptr;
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

int destroy(const void* object, bool closing) {
  ibv_context* context = owner_of(object);
  if (context == nullptr) return EINVAL;
  if (!adapter_of(context).usable()) return EIO;
  std::function<void(bool)> free;
  {
    const Adapter::Call call(adapter_of(context));
    const std::scoped_lock lock(books().mutex);
    const auto found = books().entries.find(object);
    if (found == books().entries.end()) return EINVAL;
    Record& record = found->second.record;
    if (closing && record.release != nullptr) record.release(object);
    if (const int error = found->second.users != 0 ? EBUSY : record.retire(); error != 0) return error;
    books().count_needs(record, -1);
    free = std::move(record.free);
    books().entries.erase(found);
  }
  free(!closing);
  return 0;
}

// The context's oldest object, which moves to `tried`. Null if there is none.
const void* next_of(Context& context, List<OfContext>& tried) {
  const std::scoped_lock lock(books().mutex);
  if (context.objects.empty()) return nullptr;
  auto& entry = static_cast<Entry&>(context.objects.front());
  entry.unlink();
  tried.push_back(entry);
  return entry.object;
}

}  // namespace

void enrol(const void* object, Record record) {
  Rollback made([&record] {
    record.retire();
    record.free(false);
  });
  const std::scoped_lock lock(books().mutex);
  Entry& entry = books().entries[object];
  made.cancel();
  books().count_needs(record, 1);
  if (object != record.context) context_of(record.context).objects.push_back(entry);
  entry.object = object;
  entry.record = std::move(record);
}

void change_need(const void* object, const void* need) {
  const std::scoped_lock lock(books().mutex);
  Record& record = books().entries.at(object).record;
  books().count_needs(record, -1);
  record.needs = {need};
  books().count_needs(record, 1);
}

ibv_context* owner_of(const void* object) {
  const std::scoped_lock lock(books().mutex);
  const auto found = books().entries.find(object);
  return found == books().entries.end() ? nullptr : found->second.record.context;
}

bool all_belong_to(ibv_context* context, std::initializer_list<const void*> objects) {
  return std::ranges::all_of(
      objects, [context](const void* object) { return object == nullptr || owner_of(object) == context; });
}

int destroy(const void* object) { return with_errno(destroy(object, false)); }

// Each pass frees what nothing else needs.
void destroy_all_of(ibv_context* context) {
  for (bool any = true; std::exchange(any, false);) {
    List<OfContext> left;
    while (const void* object = next_of(context_of(context), left)) any |= destroy(object, true) == 0;
    const std::scoped_lock lock(books().mutex);
    context_of(context).objects.take_all_of(left);
  }
}

}  // namespace rdmapmd::verbs
