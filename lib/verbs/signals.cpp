#include "verbs/signals.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <utility>

#include "verbs/interpose.h"

namespace rdmapmd::verbs {

[[gnu::tls_model("initial-exec")]] constinit thread_local DeferredSignals deferred_signals;

namespace {

using InfoHandler = void (*)(int, siginfo_t*, void*);

constinit NextSymbol<int(int, const struct sigaction*, struct sigaction*)> libc_sigaction("sigaction");
constinit NextSymbol<int(int, const sigset_t*, sigset_t*)> libc_sigmask("pthread_sigmask");

[[gnu::constructor]] void resolve_deferral_symbols() { resolve_all(libc_sigaction, libc_sigmask); }

// The parts of the program's sigaction that our handler replaces. The kernel keeps the other fields.
struct ProgramHandler {
  std::atomic<InfoHandler> function;
  std::atomic<int> flags;
};
std::array<ProgramHandler, NSIG> program_handlers;
// The process whose handlers those are. A child of vfork() shares this memory, but not the handlers.
std::atomic<pid_t> wrapping_pid = 0;

ProgramHandler& handler_of(int signal) { return program_handlers[static_cast<size_t>(signal)]; }

// False for a synchronous signal, which cannot be deferred: the thread cannot go on past the instruction that
// raised it.
bool can_wait(int signal) {
  constexpr std::array kSynchronous{SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGABRT};
  return signal > 0 && signal < NSIG && std::ranges::count(kSynchronous, signal) == 0;
}

void on_signal(int signal, siginfo_t* info, void* context);

// Reinstalls an SA_RESETHAND action. The kernel reset it when it delivered the signal that is now deferred,
// but the program's handler has not run yet.
void restore_one_shot(int signal) {
  struct sigaction action{};
  if (libc_sigaction.get()(signal, nullptr, &action) != 0 || action.sa_handler != SIG_DFL ||
      (static_cast<unsigned>(action.sa_flags) & SA_RESETHAND) == 0)
    return;
  action.sa_sigaction = on_signal;
  libc_sigaction.get()(signal, &action, nullptr);
}

// Sends the signal to this thread again, and leaves it blocked in the interrupted code. Returns false if the
// kernel has no room to queue it.
bool defer(int signal, siginfo_t* info, ucontext_t& interrupted) {
  const int error = errno;
  sigset_t own{};
  sigaddset(&own, signal);
  libc_sigmask.get()(SIG_BLOCK, &own, nullptr);
  const bool queued = syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), signal, info) == 0;
  if (queued) {
    restore_one_shot(signal);
    sigaddset(&interrupted.uc_sigmask, signal);
    deferred_signals.blocked |= uint64_t{1} << (signal - 1);
  }
  errno = error;
  return queued;
}

// Like the kernel, this passes three arguments even to a handler that takes one.
void on_signal(int signal, siginfo_t* info, void* context) {
  if (deferred_signals.depth == 0 || !defer(signal, info, *static_cast<ucontext_t*>(context)))
    handler_of(signal).function.load()(signal, info, context);
}

bool must_wrap(int signal, const struct sigaction& action) {
  return can_wait(signal) && action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN &&
         action.sa_sigaction != on_signal && wrapping_pid != 0 && wrapping_pid == getpid();
}

void wrap_installed_handler(int signal) {
  struct sigaction action{};
  if (libc_sigaction.get()(signal, nullptr, &action) == 0 && must_wrap(signal, action))
    wrapping_sigaction(signal, &action, nullptr);
}

}  // namespace

void SignalDeferral::unblock() {
  if (deferred_signals.depth != 0) return;
  const int error = errno;
  sigset_t signals{};
  for (uint64_t bits = deferred_signals.blocked.exchange(0); bits != 0; bits &= bits - 1)
    sigaddset(&signals, std::countr_zero(bits) + 1);
  libc_sigmask.get()(SIG_UNBLOCK, &signals, nullptr);
  errno = error;
}

void wrap_signal_handlers() {
  if (wrapping_pid.exchange(getpid()) != 0) return;
  pthread_atfork(nullptr, nullptr, [] { wrapping_pid = getpid(); });
  for (int signal = 1; signal < NSIG; ++signal) wrap_installed_handler(signal);
}

int wrapping_sigaction(int signal, const struct sigaction* next, struct sigaction* before) {
  if (!can_wait(signal)) return libc_sigaction.get()(signal, next, before);
  ProgramHandler& program = handler_of(signal);
  const InfoHandler old_function = program.function;
  const int old_flags = program.flags;
  struct sigaction ours{};
  if (next != nullptr && must_wrap(signal, *next)) {
    ours = *next;
    program.function = std::exchange(ours.sa_sigaction, on_signal);
    program.flags = std::exchange(ours.sa_flags, ours.sa_flags | SA_SIGINFO);
    next = &ours;
  }
  if (libc_sigaction.get()(signal, next, before) != 0) return -1;
  if (before == nullptr || before->sa_sigaction != on_signal) return 0;
  before->sa_sigaction = old_function;
  if ((old_flags & SA_SIGINFO) == 0) before->sa_flags &= ~SA_SIGINFO;
  return 0;
}

// The C library installs the handler first, since only it knows the flags that siginterrupt() has chosen.
sighandler_t wrapping_signal(sighandler_t (*call)(int, sighandler_t), int signal, sighandler_t handler) {
  struct sigaction before{};
  before.sa_handler = call(signal, handler);
  if (before.sa_handler == SIG_ERR || wrapping_pid == 0) return before.sa_handler;
  if (before.sa_sigaction == on_signal) before.sa_sigaction = handler_of(signal).function;
  wrap_installed_handler(signal);
  return before.sa_handler;
}

}  // namespace rdmapmd::verbs
