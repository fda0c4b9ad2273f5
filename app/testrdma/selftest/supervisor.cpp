#include "testrdma/selftest/supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <cstring>

#include "testrdma/failure.h"
#include "testrdma/interrupt.h"
#include "testrdma/selftest/bug_report.h"

namespace testrdma::selftest {
namespace {

// A step may take this many times --patience. By default that outlasts the drivers' own timeouts, which
// give a better cause.
constexpr unsigned kPatiencesPerStep = 8;

[[noreturn]] void run_child(pid_t parent, int output, const std::function<void()>& steps) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(EXIT_FAILURE);
  std::signal(SIGINT, SIG_IGN);  // the terminal sends it to the parent too
  for (const int standard : {STDOUT_FILENO, STDERR_FILENO}) dup2(output, standard);
  try {
    steps();
    tell(Record::done);
  } catch (const std::exception& error) {
    tell(Record::failed, error.what());
  }
  _exit(EXIT_SUCCESS);
}

// Reads the child's output to its end. Returns why it gave up before that, or nothing.
std::string follow(int output, std::chrono::seconds step_limit, BugReport& report) {
  using Clock = std::chrono::steady_clock;
  std::string input;
  for (auto deadline = Clock::now() + step_limit; Clock::now() < deadline;) {
    if (interrupted()) return "a signal interrupted it";
    if (pollfd waiting{.fd = output, .events = POLLIN}; poll(&waiting, 1, kWaitStep.count()) != 1) continue;
    std::array<char, 4096> bytes{};
    const ssize_t size = read(output, bytes.data(), bytes.size());
    if (size <= 0) return {};
    input.append(bytes.data(), static_cast<size_t>(size));
    for (size_t end = 0; (end = input.find('\n')) != input.npos; input.erase(0, end + 1))
      if (report.take(std::string_view(input).substr(0, end))) deadline = Clock::now() + step_limit;
  }
  return fmt::format("it did not end in {} s, which is {} times --patience", step_limit.count(),
                     kPatiencesPerStep);
}

// A process that is stuck in the kernel does not die, so the wait is bounded.
std::string reap(pid_t child) {
  int status = 0;
  for (int tries = 0; waitpid(child, &status, WNOHANG) == 0; ++tries) {
    if (tries == 500) return "its process is stuck in the kernel";
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  if (WIFSIGNALED(status)) return fmt::format("its process died: {}", strsignal(WTERMSIG(status)));
  return fmt::format("its process exited with status {}", WEXITSTATUS(status));
}

}  // namespace

void supervise(const Options& options, const std::function<void()>& steps) {
  BugReport report(options);
  std::array<int, 2> ends{};
  std::fflush(nullptr);
  const pid_t parent = getpid(), child = pipe2(ends.data(), O_CLOEXEC) == 0 ? fork() : -1;
  if (child < 0) throw Failure("cannot start a process for the steps: {}", std::strerror(errno));
  if (child == 0) run_child(parent, ends[1], steps);
  close(ends[1]);
  catch_interrupts(options.patience);
  std::signal(SIGPIPE, SIG_IGN);  // the report matters more than the output
  const std::string gave_up =
      follow(ends[0], std::chrono::seconds(options.patience) * kPatiencesPerStep, report);
  if (!gave_up.empty()) kill(child, SIGKILL);
  const std::string fate = reap(child);
  close(ends[0]);
  report.abort(gave_up.empty() ? fate : gave_up);
  report.conclude();
}

}  // namespace testrdma::selftest
