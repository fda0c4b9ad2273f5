#pragma once

#include "support/storage.h"

namespace rdmapmd {

inline void prefetch_for_writing(const void* address) {
#ifdef __x86_64__
  // CPUs without this instruction treat it as a no-op, so it needs no compiler flag.
  asm("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
  __builtin_prefetch(address, 1);
#endif
}

inline void prefetch_bytes(const void* start, size_t size) {
  for (size_t at = 0; at < size; at += kCacheLine) __builtin_prefetch(static_cast<const char*>(start) + at);
}

}  // namespace rdmapmd
