#pragma once

#include <rte_dev.h>
#include <rte_ethdev.h>

#include <mutex>
#include <string>
#include <vector>

#include "roce/activity.h"
#include "support/list.h"
#include "support/result.h"

namespace rdmapmd::roce {

// Guards the calls to a DPDK port against its hot removal. A removed port's queues are freed, and its id goes
// to the next port that is probed, so it must never be called again.
//
// The removal callback returns only when the calls in progress have ended. The application can then stop and
// close the port while the poll groups keep running.
class Ethdev : public rdmapmd::ListNode<Ethdev> {
 public:
  // If `is_ours`, a port that asks for a reset counts as removed. Throws Failure.
  Ethdev(uint16_t port_id, uint32_t groups, bool is_ours);
  ~Ethdev();

  [[nodiscard]] const std::atomic<uint8_t>& removed() const { return removed_; }
  // Treats a port that is present but unusable as removed.
  void abandon() const { removed_ = 1; }
  // Whether the port is still there, and only waits for rte_eth_dev_reset().
  [[nodiscard]] bool needs_reset() const { return needs_reset_; }
  // After this, no removal callback waits for a call. Call it before stopping the port, which can wait for
  // the thread that runs those callbacks.
  void stop_watching();

  // Only the thread of the group in `slot` may call these. After a removal they return 0.
  uint16_t rx_burst(uint16_t slot, uint16_t queue, rte_mbuf** mbufs, uint16_t count) const {
    const Activity::Scope scope(bursts_[slot]);
    return removed_.load(std::memory_order_relaxed) ? 0 : rte_eth_rx_burst(id, queue, mbufs, count);
  }
  uint16_t tx_burst(uint16_t slot, rte_mbuf** mbufs, uint16_t count) const {
    const Activity::Scope scope(bursts_[slot]);
    return removed_.load(std::memory_order_relaxed) ? 0 : rte_eth_tx_burst(id, slot, mbufs, count);
  }
  void set_rx_interrupt(uint16_t slot, uint16_t queue, bool enabled) const;

  // Calls an ethdev control function on the port, or returns -ENODEV after a removal. Any thread may call it.
  // PMDs do not lock, so a mutex serialises these calls.
  template <class Function, class... Args>
  int call(Function function, Args... args) const {
    const std::scoped_lock lock(control_mutex_);
    return call_if_present(function, args...);
  }
  // The same, but it does nothing while another call is in progress.
  template <class Function, class... Args>
  void try_call(Function function, Args... args) const {
    if (const std::unique_lock lock(control_mutex_, std::try_to_lock); lock)
      call_if_present(function, args...);
  }
  // Traces the status of a control call. A negative one becomes the error "cannot `step` port".
  Result<> check(int status, std::string_view step) const;

  const uint16_t id;

 private:
  static int on_port_event(uint16_t port_id, rte_eth_event_type type, void* context, void* details);
  static void on_device_event(const char* name, rte_dev_event_type type, void* context);
  void on_removal();
  void on_reset_request();

  template <class Function, class... Args>
  int call_if_present(Function function, Args... args) const {
    ++control_calls_;
    const int status = removed_ ? -ENODEV : function(id, args...);
    --control_calls_;
    return status;
  }

  mutable std::atomic<uint8_t> removed_ = 0;
  mutable std::vector<Activity> bursts_;
  mutable std::atomic<uint32_t> control_calls_ = 0;
  mutable std::mutex control_mutex_, interrupt_mutex_;
  const bool is_ours_;
  std::atomic<bool> needs_reset_ = false;
  std::string device_name_;
};

}  // namespace rdmapmd::roce
