// Disconnecting at exit. When a process exits, Linux sends a DREQ for each connection that it leaves. On a
// DPDK port or a card there is no kernel to do that, so this file does.
//
// A dedicated thread does the work. The exiting thread may be in a signal handler that has interrupted any
// call, so it only wakes that thread and waits for a limited time.
#include <semaphore.h>
#include <sys/syscall.h>

#include "rdmacm/id.h"
#include "verbs/environment.h"
#include "verbs/socket_files.h"

using namespace rdmapmd::rdmacm;

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// How long the DREQs of ids that were just destroyed are given to leave the NIC.
constexpr auto kMinLinger = 5ms;
// No event reports the DREP for a destroyed id, so exit waits long enough to send its DREQ five times.
constexpr auto kOrphanLinger = 40ms;
// How long to wait for the next DREP. A lost DREQ is retransmitted within this time.
constexpr auto kDrepTimeout = 600ms;
// How long to wait for the locks. One is never released if the exiting thread has faulted while holding it.
constexpr auto kLockTimeout = 1s;
constexpr auto kMaxLinger = 10s;

enum class ExitStage : uint8_t { not_begun, disconnecting, done };

// The process that has the connections. A child of fork() or vfork() must not disconnect them.
std::atomic<pid_t> connected_pid = 0;
std::atomic<ExitStage> exit_stage = ExitStage::not_begun;
std::atomic<Adapter*> connected_adapter = nullptr;
std::atomic<Clock::time_point> orphans_until{};
sem_t exit_requested;

// Polls the groups, rejects new connection requests, and returns how many connections have ended. A DREP may
// arrive at any group, which forwards it to the lead group.
int poll_disconnects(const Adapter& adapter) {
  for (size_t i = 0; i < adapter.group_count(); ++i) api.progress(adapter.group(i).native);
  int ended = 0;
  for (rdmapmd_cm_event event; api.poll_cm_events(adapter.lead().native, &event, 1) == 1;) {
    if (event.type == RDMA_CM_EVENT_DISCONNECTED) ++ended;
    if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) api.cm_destroy(event.cm);
  }
  return ended;
}

// Disconnects each active id, and waits for the DREPs. The other endpoints are destroyed, which rejects
// connection requests in progress.
void disconnect_all(const Adapter& adapter) {
  int open = 0;
  for_each_id([&](const Id& id) {
    if (id.native == nullptr || &id.cm_device->adapter() != &adapter) return;
    if (id.state == Id::State::active && api.cm_disconnect(id.native) == 0)
      ++open;
    else
      api.cm_destroy(id.native);
    open -= poll_disconnects(adapter);
  });
  for (auto latest = Clock::now(); Clock::now() - latest < (open > 0 ? kDrepTimeout : kMinLinger) ||
                                   Clock::now() < orphans_until.load();) {
    const int ended = poll_disconnects(adapter);
    open -= ended;
    if (ended != 0)
      latest = Clock::now();
    else
      std::this_thread::sleep_for(100us);
  }
}

// This thread never releases the locks. Threads that still run block in their next call, and so see no
// error to act on.
void run_exit_thread() {
  pthread_setname_np(pthread_self(), "rdmapmd-exit");
  while (sem_wait(&exit_requested) != 0) continue;
  Adapter& adapter = *connected_adapter;
  const Adapter::ControlCall control_call(adapter);
  std::array<std::optional<Group::Call>, rdmapmd::verbs::kMaxGroups> calls;
  for (size_t i = 0; i < adapter.group_count(); ++i) calls[i].emplace(adapter.group(i));
  exit_stage = ExitStage::disconnecting;
  disconnect_all(adapter);
  exit_stage = ExitStage::done;
  for (;;) pause();
}

void await_disconnects() {
  if (connected_pid != getpid() || !connected_adapter.load()->usable()) return;
  const rdmapmd::NoCancellation no_cancel;
  sem_post(&exit_requested);
  for (const auto start = Clock::now(); exit_stage != ExitStage::done; std::this_thread::sleep_for(1ms))
    if (Clock::now() - start > (exit_stage == ExitStage::not_begun ? kLockTimeout : kMaxLinger)) return;
}

void before_exit() {
  await_disconnects();
  Adapter::publish_now(rdmapmd::verbs::Publisher::Reason::exit);
  rdmapmd::verbs::remove_socket_files();
}

// An exit handler that is registered from a destructor function runs after all other handlers and
// destructors, which may still make verbs calls.
[[gnu::destructor]] void register_last_exit_handler() {
  on_exit([](int, void*) { before_exit(); }, nullptr);
}

[[gnu::constructor]] void register_quick_exit_handler() { at_quick_exit(before_exit); }

}  // namespace

// On shared memory nothing is needed: the kernel closes this process's sockets, which tells the peers.
int rdmapmd::rdmacm::disconnect_at_exit(CmDevice& cm_device) {
  if (cm_device.is_loopback) return 0;
  connected_adapter = &cm_device.adapter();
  if (connected_pid == getpid()) return 0;
  sem_init(&exit_requested, 0, 0);
  exit_stage = ExitStage::not_begun;
  const int error = try_quietly([] { verbs::start_thread_with_signals_blocked(run_exit_thread).detach(); });
  if (error == 0) connected_pid = getpid();
  return -error;
}

void rdmapmd::rdmacm::note_unanswered_dreq() { orphans_until = Clock::now() + kOrphanLinger; }

// _exit() and _Exit() are interposed because forked workers, such as fio's and Python's, end with them and
// run no exit handlers.
RDMAPMD_EXPORT void _exit(int status) {
  before_exit();
  for (;;) syscall(SYS_exit_group, status);
}

RDMAPMD_EXPORT void _Exit(int status) noexcept { _exit(status); }
