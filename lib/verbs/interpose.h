#pragma once

#include <dlfcn.h>

#include <atomic>

namespace rdmapmd::verbs {

// The next definition of a function that we interpose, which is usually the C library's.
template <class Function>
class Next {
 public:
  constexpr explicit Next(const char* name) : name_(name) {}

  // It needs no constructor to have run, since other libraries' constructors may call it first.
  Function* get() {
    void* found = found_.load(std::memory_order_relaxed);
    if (found == nullptr) [[unlikely]]
      found_.store(found = dlsym(RTLD_NEXT, name_), std::memory_order_relaxed);
    return reinterpret_cast<Function*>(found);
  }
  [[nodiscard]] bool is_found() const { return found_.load(std::memory_order_relaxed) != nullptr; }

 private:
  const char* name_;
  std::atomic<void*> found_ = nullptr;
};

}  // namespace rdmapmd::verbs

// Exports a function under the C library's name. Its own name differs, since that library's declarations
// promise things of their arguments.
#define RDMAPMD_INTERPOSE(name, ...)                                   \
  extern "C" [[gnu::visibility("default")]] __VA_ARGS__ __asm__(name); \
  __VA_ARGS__
