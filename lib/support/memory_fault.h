// Accesses to registered memory, which the program may have protected, truncated or unmapped.
//
// A program's handler of SIGSEGV and SIGBUS can have a MemoryFault thrown from the instruction that faulted.
// That costs an access nothing, but the compiler expects exceptions only from calls, so the access must be in
// a function that it cannot see into, and that has nothing to clean up.
#pragma once

#include <cstring>

namespace rdmapmd {

struct MemoryFault {};

// Set while this thread runs code that catches MemoryFault wherever it touches registered memory.
[[gnu::tls_model("initial-exec")]] inline thread_local const void* access_scope = nullptr;

// For such a function. A sanitizer would add clean-ups.
#define RDMAPMD_MAY_FAULT [[gnu::no_sanitize("address", "thread", "undefined")]]

template <class Function>
Function* opaque(Function* function) {
  asm("" : "+r"(function));
  return function;
}

// Throws MemoryFault.
inline void fallible_copy(void* to, const void* from, size_t size) {
  opaque<void*(void*, const void*, size_t)>(std::memcpy)(to, from, size);
}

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
