// Memory barriers between the CPU and a device. Each is named for its purpose.
#pragma once

namespace rdmapmd::pci {

#if defined(__x86_64__)

// Earlier stores to memory reach the device before later ones, and before a store to a register.
inline void publish_to_device() { asm volatile("" ::: "memory"); }
// Orders later loads and stores after the load that showed a CQE or EQE to be owned by software.
inline void observe_from_device() { asm volatile("" ::: "memory"); }
// Goes before and after a burst of stores to a register that may be write-combining.
inline void fence_combined_writes() { asm volatile("sfence" ::: "memory"); }

#elif defined(__aarch64__)

inline void publish_to_device() { asm volatile("dmb oshst" ::: "memory"); }
inline void observe_from_device() { asm volatile("dmb oshld" ::: "memory"); }
inline void fence_combined_writes() { asm volatile("dsb st" ::: "memory"); }

#else
#error "The barriers of this architecture are not written."
#endif

}  // namespace rdmapmd::pci
