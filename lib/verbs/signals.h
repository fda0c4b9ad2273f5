// Signals that arrive during a verbs call. The kernel runs a handler only when a system call returns, so with
// the kernel's verbs a handler never finds an object locked by the code that it has interrupted. The facade
// does the same: a signal waits until its thread has released the facade's locks.
#pragma once

#include <atomic>
#include <csignal>
#include <cstdint>
#include <mutex>

#include "support/non_movable.h"
#include "verbs/export.h"

namespace rdmapmd::verbs {

// Per-thread state, which only the thread and its own signal handlers use.
struct DeferredSignals {
  unsigned depth = 0;                 // how many SignalDeferrals the thread is in
  std::atomic<uint64_t> blocked = 0;  // bit N - 1 is set if signal N is waiting for them to end
};
[[gnu::tls_model(
    "initial-exec")]] RDMAPMD_SHARED extern constinit thread_local DeferredSignals deferred_signals;

// Keeps the program's signal handlers from running on this thread, for a scope. It makes no system call
// unless a signal comes.
class RDMAPMD_SHARED SignalDeferral : NonMovable {
 public:
  SignalDeferral() { begin(); }
  ~SignalDeferral() { end(); }

  static void begin() {
    ++deferred_signals.depth;
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  static void end() {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    --deferred_signals.depth;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (deferred_signals.blocked.load(std::memory_order_relaxed) != 0) [[unlikely]]
      unblock();
  }

 private:
  static void unblock();
};

// A mutex whose holder runs no signal handler.
class Mutex {
 public:
  void lock() {
    SignalDeferral::begin();
    mutex_.lock();
  }
  void unlock() {
    mutex_.unlock();
    SignalDeferral::end();
  }

 private:
  std::mutex mutex_;
};

// Puts our handler in front of each of the program's, now and whenever it installs another. A process that
// never opens the device does not call this, and its handlers are left alone.
void wrap_signal_handlers();

// The C library's sigaction() and signal(), but they install our handler and report the program's.
int wrapping_sigaction(int signal, const struct sigaction* next, struct sigaction* before);
sighandler_t wrapping_signal(sighandler_t (*call)(int, sighandler_t), int signal, sighandler_t handler);

}  // namespace rdmapmd::verbs
