#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <functional>
#include <optional>

#include "support/non_movable.h"

namespace rdmapmd::test {

// A forked child of the test, which runs `work` and succeeds if that returns true. The destructor kills it if
// it is still running.
class Forked : NonMovable {
 public:
  explicit Forked(const std::function<bool()>& work) {
    if (pid_ != 0) return;
    try {
      _exit(work() ? 0 : 1);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "a child failed: %s\n", error.what());
      _exit(2);
    }
  }
  ~Forked() {
    if (!status_) send(SIGKILL);
  }

  // Sends a signal, and waits until it has stopped or ended the child.
  void send(int signal) {
    kill(pid_, signal);
    wait(WUNTRACED);
  }
  [[nodiscard]] pid_t pid() const { return pid_; }
  void resume() const { kill(pid_, SIGCONT); }

  bool has_ended() { return status_ || wait(WNOHANG); }
  bool succeeds() { return (status_ || wait(0)) && status_ == 0; }

 private:
  bool wait(int options) {
    if (int status = 0; waitpid(pid_, &status, options) == pid_ && !WIFSTOPPED(status)) status_ = status;
    return status_.has_value();
  }

  pid_t pid_ = fork();
  std::optional<int> status_;
};

}  // namespace rdmapmd::test
