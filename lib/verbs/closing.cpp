// The C library's calls that take descriptors away. They are only counted.
#include "verbs/event_fd.h"
#include "verbs/interpose.h"

namespace rdmapmd::verbs {

std::atomic<uint64_t> close_calls = 0;

void count_close() {
  if (close_calls.load(std::memory_order_relaxed) != 0) ++close_calls;
}

namespace {

constinit Next<int(int)> next_close("close");
constinit Next<void(int)> next_closefrom("closefrom");
constinit Next<int(unsigned, unsigned, int)> next_close_range("close_range");
constinit Next<int(int, int)> next_dup2("dup2");
constinit Next<int(int, int, int)> next_dup3("dup3");

int counted(int result) {
  count_close();
  return result;
}

// A library that was loaded late, or behind the C library, interposes nothing.
[[gnu::constructor]] void find_closing_calls() {
  find_all(next_close, next_closefrom, next_close_range, next_dup2, next_dup3);
  Dl_info called{}, own{};
  if (dladdr(dlsym(RTLD_DEFAULT, "closefrom"), &called) != 0 && dladdr(&next_close, &own) != 0 &&
      called.dli_fbase == own.dli_fbase)
    close_calls = 1;
}

}  // namespace

RDMAPMD_INTERPOSE("close", int interposed_close(int fd)) { return counted(next_close.get()(fd)); }

RDMAPMD_INTERPOSE("closefrom", void interposed_closefrom(int first)) {
  next_closefrom.get()(first);
  count_close();
}

RDMAPMD_INTERPOSE("close_range", int interposed_close_range(unsigned first, unsigned last, int flags)) {
  return counted(next_close_range.get()(first, last, flags));
}

RDMAPMD_INTERPOSE("dup2", int interposed_dup2(int from, int to)) {
  return counted(next_dup2.get()(from, to));
}

RDMAPMD_INTERPOSE("dup3", int interposed_dup3(int from, int to, int flags)) {
  return counted(next_dup3.get()(from, to, flags));
}

}  // namespace rdmapmd::verbs
