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
  End(const std::string& devargs, Traffic::Role role) : adapter_(open_device(devargs)), role_(role) {}
  // In a poll group of its own, on the device of `other`, which goes on reporting the device's counters.
  End(const End& other, Traffic::Role role) : adapter_(other.adapter_.device), role_(role), is_guest_(true) {}

  // On the lcore, until quit().
  void run();

  // From any other thread.
  Ask way();
  void quit() {
    call([this] { quit_ = true; });
  }
  // For a job.
  [[nodiscard]] const Adapter& adapter() const { return adapter_; }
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
  bool is_guest_ = false;
  std::unique_ptr<Traffic> traffic_;
  bool quit_ = false;
  bool busy_ = false;
  std::mutex caller_;
  std::atomic<std::packaged_task<void()>*> job_ = nullptr;
};

}  // namespace testrdma
