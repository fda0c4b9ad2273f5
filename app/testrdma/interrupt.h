// SIGINT and SIGTERM end a run early, with its summary.
#pragma once

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <string_view>
#include <thread>

namespace testrdma {

// Every wait checks interrupted() at this interval.
inline constexpr std::chrono::milliseconds kWaitStep{100};

inline std::atomic<bool> interrupt_seen = false;

inline bool interrupted() { return interrupt_seen; }

// Installs the handlers of SIGINT and SIGTERM. A second signal ends the process at once. So does the end of
// the grace period, which covers the waits that cannot check interrupted(): those in a library, or on a pipe
// that no one reads.
inline void catch_interrupts(unsigned grace_seconds) {
  static std::atomic<unsigned> grace;
  grace = grace_seconds;
  struct sigaction action{};
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART | SA_NODEFER);
  action.sa_handler = [](int) {
    constexpr std::string_view kLine = "testrdma: it was asked to end, and could not finish in time\n";
    alarm(1);  // if stderr is blocked too
    std::ignore = write(STDERR_FILENO, kLine.data(), kLine.size());
    _exit(EXIT_FAILURE);
  };
  sigaction(SIGALRM, &action, nullptr);
  action.sa_handler = [](int) {
    interrupt_seen = true;
    alarm(grace);
  };
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

// Returns false if a signal cut the sleep short.
inline bool sleep_unless_interrupted(std::chrono::duration<double> time) {
  using Clock = std::chrono::steady_clock;
  const auto end = Clock::now() + std::chrono::duration_cast<Clock::duration>(time);
  while (!interrupted() && Clock::now() < end)
    std::this_thread::sleep_until(std::min(end, Clock::now() + kWaitStep));
  return !interrupted();
}

}  // namespace testrdma
