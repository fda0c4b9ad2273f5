// SIGINT and SIGTERM end a run early, with its summary.
#pragma once

#include <atomic>
#include <chrono>
#include <csignal>
#include <thread>

namespace testrdma {

inline std::atomic<bool> interrupt_seen = false;

inline bool interrupted() { return interrupt_seen; }

// A second signal ends the process at once.
inline void catch_interrupts() {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupt_seen = true; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

// False if it was cut short.
inline bool sleep_unless_interrupted(std::chrono::duration<double> time) {
  using Clock = std::chrono::steady_clock;
  const auto end = Clock::now() + std::chrono::duration_cast<Clock::duration>(time);
  while (!interrupted() && Clock::now() < end)
    std::this_thread::sleep_until(std::min(end, Clock::now() + std::chrono::milliseconds(100)));
  return !interrupted();
}

}  // namespace testrdma
