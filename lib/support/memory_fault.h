// Recovery from page faults in registered memory, which the program may have protected, truncated or
// unmapped.
//
// The program's handler of SIGSEGV and SIGBUS calls rdmapmd_fail_access(), which throws MemoryFault from the
// instruction that faulted. This costs nothing unless an access faults. But the compiler expects exceptions
// only from calls, so the access must be in a function that the compiler cannot see into, and that has
// nothing to clean up.
#pragma once

#include <cstring>

namespace rdmapmd {

struct MemoryFault {};

// Set while this thread runs code that catches MemoryFault wherever it touches registered memory.
[[gnu::tls_model("initial-exec")]] inline thread_local const void* access_scope = nullptr;

// Marks a function that may fault. It turns the sanitizers off, because they would add clean-up code.
#define RDMAPMD_MAY_FAULT __attribute__((no_sanitize("address", "thread", "undefined")))

// Hides from the compiler which function is called, so that it must assume that the call can throw.
template <class Function>
Function* opaque(Function* function) {
  asm("" : "+r"(function));
  return function;
}

// A memcpy() that throws MemoryFault.
inline void fallible_copy(void* to, const void* from, size_t size) {
  opaque<void*(void*, const void*, size_t)>(std::memcpy)(to, from, size);
}

// Runs `work`, and returns false if it faulted.
template <class Work>
bool without_fault(Work work) {
  try {
    work();
    return true;
  } catch (const MemoryFault&) {
    return false;
  }
}

}  // namespace rdmapmd
