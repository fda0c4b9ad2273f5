// Memory barriers between the CPU and a device. Each is named for its purpose.
#pragma once

namespace rdmapmd::pci {

enum class Barrier : unsigned char { publish, observe, fence };

// Unoptimised builds and fuzzer builds call this at each barrier, so that the card models can check the
// barriers.
inline void (*barrier_hook)(Barrier) = nullptr;

inline void report([[maybe_unused]] Barrier barrier) {
#ifdef RDMAPMD_BARRIER_HOOKS
  if (barrier_hook != nullptr) barrier_hook(barrier);
#endif
}

#if defined(__x86_64__)

// Earlier stores to memory reach the device before later ones, and before a store to a register.
inline void publish_to_device() {
  asm volatile("" ::: "memory");
  report(Barrier::publish);
}

// Orders later loads and stores after the load that showed a CQE or EQE to be owned by software.
inline void observe_from_device() {
  report(Barrier::observe);
  asm volatile("" ::: "memory");
}

// Goes before and after a burst of stores to a register that may be write-combining.
inline void fence_combined_writes() {
  asm volatile("sfence" ::: "memory");
  report(Barrier::fence);
}

#elif defined(__aarch64__)

inline void publish_to_device() {
  asm volatile("dmb oshst" ::: "memory");
  report(Barrier::publish);
}

inline void observe_from_device() {
  report(Barrier::observe);
  asm volatile("dmb oshld" ::: "memory");
}

inline void fence_combined_writes() {
  asm volatile("dsb st" ::: "memory");
  report(Barrier::fence);
}

#else
#error "The barriers of this architecture are not written."
#endif

}  // namespace rdmapmd::pci
