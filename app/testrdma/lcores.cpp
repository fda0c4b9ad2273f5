#include "lcores.h"

#include <pthread.h>
#include <rte_launch.h>
#include <rte_lcore.h>

namespace testrdma {
namespace {

// An exception here means that a post failed, which is a bug and not the user's mistake. Other threads may be
// waiting for this worker, so the process exits.
int run_worker(void* worker) try {
  static_cast<Worker*>(worker)->run();
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "testrdma: {}\n", error.what());
  std::_Exit(EXIT_FAILURE);
}

// A new thread inherits the main lcore's CPU affinity. Clearing that keeps it from competing with the lcore.
void unpin() {
  cpu_set_t any;
  std::memset(&any, 0xff, sizeof any);
  pthread_setaffinity_np(pthread_self(), sizeof any, &any);
}

}  // namespace

void run_on_lcores(std::span<End* const> ends, const std::function<void()>& control) {
  std::vector<Worker*> workers;
  for (End* end : ends)
    for (Worker& worker : end->workers()) workers.push_back(&worker);
  if (rte_lcore_count() < workers.size())
    throw Failure(
        "--pair needs two lcores, and EAL has one: give it -l 0-1, or --lcores='(0,1)@0' to share a core");
  auto controller = std::async(std::launch::async, [&] {
    unpin();
    std::packaged_task<void()> task(control);
    task();
    for (Worker* worker : workers) worker->quit();
    task.get_future().get();
  });
  unsigned lcore = -1U;
  for (Worker* worker : std::span(workers).subspan(1))
    rte_eal_remote_launch(run_worker, worker, lcore = rte_get_next_lcore(lcore, 1, 0));
  run_worker(workers.front());
  rte_eal_mp_wait_lcore();
  controller.get();
}

}  // namespace testrdma
