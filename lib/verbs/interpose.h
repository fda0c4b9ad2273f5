// Symbol interposition: the facade is preloaded, and wraps some of the C library's functions.
#pragma once

#include <dlfcn.h>

#include <atomic>

namespace rdmapmd::verbs {

// The next definition of a function that we interpose, which is usually the C library's.
template <class Function>
class NextSymbol {
 public:
  constexpr explicit NextSymbol(const char* name) : name_(name) {}

  // Resolves the symbol on first use, since other libraries' constructors may call it before ours have run.
  Function* get() {
    void* address = address_.load(std::memory_order_relaxed);
    if (address == nullptr) [[unlikely]] {
      address = dlsym(RTLD_NEXT, name_);
      // If the facade is not preloaded, the C library may come before it in the search order.
      if (address == nullptr) address = dlsym(RTLD_DEFAULT, name_);
      address_.store(address, std::memory_order_relaxed);
    }
    return reinterpret_cast<Function*>(address);
  }
  [[nodiscard]] bool is_resolved() const { return address_.load(std::memory_order_relaxed) != nullptr; }

 private:
  const char* name_;
  std::atomic<void*> address_ = nullptr;
};

// Resolves symbols in advance. Call it from a constructor function, since dlsym() is not safe in an allocator
// or a signal handler.
template <class... Functions>
void resolve_all(NextSymbol<Functions>&... calls) {
  (calls.get(), ...);
}

}  // namespace rdmapmd::verbs

// Marks a return that must be a tail call. GCC makes one at -O2 without being told.
#if __has_cpp_attribute(clang::musttail)
#define RDMAPMD_MUSTTAIL [[clang::musttail]]
#else
#define RDMAPMD_MUSTTAIL
#endif

// Defines a function, and exports it under the C library's symbol `name`. Its C++ name differs, since the C
// library's declarations carry attributes, such as nonnull, that must not apply to it.
#define RDMAPMD_INTERPOSE(name, ...)                                   \
  extern "C" [[gnu::visibility("default")]] __VA_ARGS__ __asm__(name); \
  __VA_ARGS__
