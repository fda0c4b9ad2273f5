#pragma once

#include "support/storage.h"

namespace rdmapmd {

// Without the empty asm, GCC takes a function that only prefetches to have no effect, and drops calls to it.
inline void prefetch_for_reading(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");
}

inline void prefetch_for_writing(const void* address) {
#ifdef __x86_64__
  // CPUs without this instruction treat it as a no-op, so it needs no compiler flag.
  asm("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
  __builtin_prefetch(address, 1);
  asm volatile("");
#endif
}

inline void prefetch_bytes(const void* start, size_t size) {
#pragma GCC unroll 8
  for (size_t at = 0; at < size; at += kCacheLine) prefetch_for_reading(static_cast<const char*>(start) + at);
}

}  // namespace rdmapmd
