#pragma once

namespace rdmapmd {

inline void prefetch_for_writing(const void* address) {
#ifdef __x86_64__
  // CPUs without the instruction take it for a no-op, so it needs no compiler flag.
  asm("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
  __builtin_prefetch(address, 1);
#endif
}

}  // namespace rdmapmd
