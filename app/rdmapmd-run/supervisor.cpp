#include "supervisor.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "support/file.h"

namespace rdmapmd::run {
namespace {

bool stops_job(int signal) { return signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU; }

// True if the command has received this signal too. A signal from the terminal, or from the command itself,
// went to the whole process group.
bool command_received_too(const siginfo_t& info, pid_t command) {
  if (info.si_code != SI_KERNEL) return info.si_pid == command;
  const int signal = info.si_signo;
  return signal == SIGINT || signal == SIGQUIT || signal == SIGWINCH || stops_job(signal);
}

// Returns the command's wait status. Every signal is blocked.
int forward_signals(pid_t command, const sigset_t& all) {
  for (;;) {
    siginfo_t info{};
    if (sigwaitinfo(&all, &info) < 0) continue;
    if (!command_received_too(info, command)) kill(command, info.si_signo);
    int status = 0;
    if (waitpid(command, &status, WNOHANG | WUNTRACED) != command) continue;
    if (!WIFSTOPPED(status)) return status;
    // The shell waits for this process to stop.
    if (stops_job(WSTOPSIG(status))) raise(SIGSTOP);
  }
}

[[noreturn]] void end_as(int status) {
  if (WIFEXITED(status)) _exit(WEXITSTATUS(status));
  const int signal = WTERMSIG(status);
  prctl(PR_SET_DUMPABLE, 0);  // a core of this process would replace the command's
  std::signal(signal, SIG_DFL);
  sigset_t fatal;
  sigemptyset(&fatal);
  sigaddset(&fatal, signal);
  raise(signal);
  sigprocmask(SIG_UNBLOCK, &fatal, nullptr);
  _exit(128 + signal);
}

}  // namespace

void continue_in_child(const std::function<void()>& report) {
  sigset_t all;
  sigset_t mask_before;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &mask_before);
  const auto on_child_before = std::signal(SIGCHLD, SIG_DFL);  // if it were ignored, the status would be lost
  const pid_t parent = getpid();
  const pid_t command = checked(fork(), "start the command");
  if (command == 0) {
    // SIGKILL cannot be forwarded.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) raise(SIGKILL);
    std::signal(SIGCHLD, on_child_before);
    sigprocmask(SIG_SETMASK, &mask_before, nullptr);
    return;
  }
  // The other end of a pipe must notice when the command closes it.
  close(STDIN_FILENO);
  close(STDOUT_FILENO);
  const int status = forward_signals(command, all);
  try_quietly(report);
  end_as(status);
}

}  // namespace rdmapmd::run
