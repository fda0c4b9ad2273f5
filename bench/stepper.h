// Counts instructions exactly by single-stepping with x86's trap flag. That works also where a hypervisor
// hides the performance counters.
#pragma once

#include <ucontext.h>
#include <x86intrin.h>

#include <atomic>
#include <csignal>
#include <cstdint>

namespace bench {

struct Steps {
  uint64_t instructions, locked, system_calls;
};

inline Steps stepped{};
// While this flag is set, nothing is counted. It is for a card's model in the same process.
inline const volatile bool* uncounted = nullptr;

// The SIGTRAP handler. It classifies the next instruction.
inline void on_step(int /*signal*/, siginfo_t* /*info*/, void* context) {
  if (uncounted != nullptr && *uncounted) return;
  const auto* next =
      reinterpret_cast<const uint8_t*>(static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP]);
  ++stepped.instructions;
  stepped.system_calls += next[0] == 0x0f && next[1] == 0x05 ? 1 : 0;
  while (*next == 0x66 || *next >> 4 == 4) ++next;  // skip operand-size and REX prefixes
  const bool exchanges_with_memory = next[0] >> 1 == 0x43 && next[1] >> 6 != 3;
  stepped.locked += next[0] == 0xf0 || exchanges_with_memory ? 1 : 0;
}

template <class Work>
Steps step_through(Work work) {
  constexpr uint64_t kTrapFlag = 0x100;
  struct sigaction action{};
  action.sa_sigaction = on_step;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGTRAP, &action, nullptr);
  stepped = {};
  std::atomic_signal_fence(std::memory_order_seq_cst);
  __writeeflags(__readeflags() | kTrapFlag);
  asm volatile("nop" ::: "memory");  // the first trap comes after this instruction
  work();
  __writeeflags(__readeflags() & ~kTrapFlag);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return stepped;
}

}  // namespace bench
