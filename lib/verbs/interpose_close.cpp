// Interposes the C library's calls that close or replace file descriptors. They are only counted, so that
// EventFd knows when to check its own.
#include "verbs/event_fd.h"
#include "verbs/interpose.h"

namespace rdmapmd::verbs {

std::atomic<uint64_t> close_calls = 0;

void count_close() {
  if (close_calls.load(std::memory_order_relaxed) != 0) ++close_calls;
}

namespace {

constinit NextSymbol<int(int)> next_close("close");
constinit NextSymbol<void(int)> next_closefrom("closefrom");
constinit NextSymbol<int(unsigned, unsigned, int)> next_close_range("close_range");
constinit NextSymbol<int(int, int)> next_dup2("dup2");
constinit NextSymbol<int(int, int, int)> next_dup3("dup3");

int counted(int result) {
  count_close();
  return result;
}

// Counting starts only if the program's calls resolve to this library. They do not if it was loaded with
// dlopen(), or after the C library.
[[gnu::constructor]] void resolve_close_symbols() {
  resolve_all(next_close, next_closefrom, next_close_range, next_dup2, next_dup3);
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
