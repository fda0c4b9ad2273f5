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
    if (found == nullptr) [[unlikely]] {
      found = dlsym(RTLD_NEXT, name_);
      // Without preloading, the C library may come before us.
      if (found == nullptr) found = dlsym(RTLD_DEFAULT, name_);
      found_.store(found, std::memory_order_relaxed);
    }
    return reinterpret_cast<Function*>(found);
  }
  [[nodiscard]] bool is_found() const { return found_.load(std::memory_order_relaxed) != nullptr; }

 private:
  const char* name_;
  std::atomic<void*> found_ = nullptr;
};

// For a constructor, since dlsym() is not safe in an allocator or a signal handler.
template <class... Functions>
void find_all(Next<Functions>&... calls) {
  (calls.get(), ...);
}

}  // namespace rdmapmd::verbs

// Exports a function under the C library's name. Its own name differs, since that library's declarations
// promise things of their arguments.
#define RDMAPMD_INTERPOSE(name, ...)                                   \
  extern "C" [[gnu::visibility("default")]] __VA_ARGS__ __asm__(name); \
  __VA_ARGS__
