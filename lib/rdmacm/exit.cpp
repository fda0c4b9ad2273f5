// When a process exits, Linux disconnects the ids that it has left. On a port or a card, this does.
//
// A thread of its own does the work. The thread that exits may be in a signal handler that has interrupted
// any call, so it only wakes that thread and waits for a limited time.
#include <semaphore.h>
#include <sys/syscall.h>

#include "rdmacm/id.h"
#include "verbs/environment.h"

using namespace rdmapmd::rdmacm;

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// For the DREQs of ids that were just destroyed to leave the NIC.
constexpr auto kShortestStay = 5ms;
// After the latest DREP. A DREQ that was lost is repeated in this time.
constexpr auto kWaitForReplies = 600ms;
// The group is never free if the exiting thread was interrupted while it had it.
constexpr auto kWaitForGroup = 1s;
constexpr auto kLongestStay = 10s;

enum class Exit : uint8_t { not_begun, disconnecting, done };

std::atomic<pid_t> connected_process = 0;  // a child of fork or vfork is not it
std::atomic<Exit> exit_stage = Exit::not_begun;
std::atomic<Adapter*> connected_adapter = nullptr;
sem_t exit_requested;

// Returns how many connections have ended.
int poll_for_ends(rdmapmd_group* group) {
  rdmapmd_progress(group);
  int ended = 0;
  for (rdmapmd_cm_event event; rdmapmd_poll_cm_events(group, &event, 1) == 1;) {
    if (event.type == RDMA_CM_EVENT_DISCONNECTED) ++ended;
    if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) rdmapmd_cm_destroy(event.cm);
  }
  return ended;
}

// Destroying the other endpoints rejects the requests that are on their way.
void disconnect_all(const Adapter& adapter) {
  rdmapmd_group* group = adapter.group;
  int open = 0;
  for_each_id([&](const Id& id) {
    if (id.native == nullptr || &id.home->adapter() != &adapter) return;
    if (id.stage == Id::Stage::active && rdmapmd_cm_disconnect(id.native) == 0)
      ++open;
    else
      rdmapmd_cm_destroy(id.native);
    open -= poll_for_ends(group);
  });
  for (auto latest = Clock::now(); Clock::now() - latest < (open > 0 ? kWaitForReplies : kShortestStay);) {
    const int ended = poll_for_ends(group);
    open -= ended;
    if (ended != 0)
      latest = Clock::now();
    else
      std::this_thread::sleep_for(100us);
  }
}

// It keeps the group for good. Threads that still run stop at their next call, and see no error to act on.
void serve_exit() {
  pthread_setname_np(pthread_self(), "rdmapmd-exit");
  while (sem_wait(&exit_requested) != 0) continue;
  const Adapter::Call call(*connected_adapter);
  exit_stage = Exit::disconnecting;
  disconnect_all(*connected_adapter);
  exit_stage = Exit::done;
  for (;;) pause();
}

void before_exit() {
  if (connected_process != getpid() || !connected_adapter.load()->usable()) return;
  const rdmapmd::NoCancellation whole;
  sem_post(&exit_requested);
  for (const auto start = Clock::now(); exit_stage != Exit::done; std::this_thread::sleep_for(1ms))
    if (Clock::now() - start > (exit_stage == Exit::not_begun ? kWaitForGroup : kLongestStay)) return;
}

// A handler that is registered now runs after all other handlers and destructors, which may make verbs calls.
[[gnu::destructor]] void register_last_exit_handler() {
  if (connected_process == getpid()) on_exit([](int, void*) { before_exit(); }, nullptr);
}

[[gnu::constructor]] void register_quick_exit_handler() { at_quick_exit(before_exit); }

}  // namespace

// On shared memory the kernel tells the peers, by closing this process's sockets.
int rdmapmd::rdmacm::disconnect_at_exit(Home& home) {
  if (home.is_loopback) return 0;
  connected_adapter = &home.adapter();
  if (connected_process == getpid()) return 0;
  sem_init(&exit_requested, 0, 0);
  exit_stage = Exit::not_begun;
  const int error = try_quietly([] { verbs::start_deaf_thread(serve_exit).detach(); });
  if (error == 0) connected_process = getpid();
  return -error;
}

// Forked workers, such as fio's and Python's, end with these.
RDMAPMD_EXPORT void _exit(int status) {
  before_exit();
  for (;;) syscall(SYS_exit_group, status);
}

RDMAPMD_EXPORT void _Exit(int status) noexcept { _exit(status); }
