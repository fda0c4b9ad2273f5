#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <nlohmann/json.hpp>

#include "traffic.h"

namespace testrdma {

using Json = nlohmann::json;

// A way to an end, in this process or on another host. A request is {"do": NAME, ...}. Throws Failure.
using Ask = std::function<Json(const Json& request)>;

// One end of the traffic. It runs on an lcore, which answers requests between polls, since a poll group
// belongs to one thread.
class End {
 public:
  End(const std::string& devargs, Traffic::Role role) : adapter_(devargs), role_(role) {}

  // On the lcore, until quit().
  void run();

  // From any other thread.
  Ask way();
  void quit() {
    call([this] { quit_ = true; });
  }
  // Runs `job` on the lcore, and waits for it.
  void call(std::function<void()> job);

 private:
  Json answer(const Json& request);
  Traffic& traffic();
  Json counters();
  Json describe_device() const;
  Json describe_qps();
  Json describe_srq();

  Adapter adapter_;
  Traffic::Role role_;
  std::unique_ptr<Traffic> traffic_;
  bool quit_ = false;
  bool busy_ = false;
  std::mutex caller_;
  std::atomic<std::packaged_task<void()>*> job_ = nullptr;
};

}  // namespace testrdma
