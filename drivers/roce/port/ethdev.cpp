#include "roce/port/ethdev.h"

#include <rte_errno.h>

#include "rdmadev/trace.h"
#include "roce/log.h"
#include "roce/port/experimental.h"
#include "support/membarrier.h"

namespace rdmapmd::roce {
namespace {

constexpr std::array kRemovalEvents{RTE_ETH_EVENT_INTR_RMV, RTE_ETH_EVENT_RECOVERY_FAILED,
                                    RTE_ETH_EVENT_DESTROY, RTE_ETH_EVENT_INTR_RESET};

// DPDK cannot unregister a callback while it runs, so callbacks look their Ethdev up in this list.
struct WatchedPorts {
  std::mutex mutex;
  List<Ethdev> ports;
  bool has_device_callback = false;
};

// The list is never destroyed, because an exit handler may call rte_eal_cleanup(), which closes the ports.
WatchedPorts& watched() {
  alignas(WatchedPorts) static std::array<std::byte, sizeof(WatchedPorts)> storage;
  static auto* const all = new (storage.data()) WatchedPorts;
  return *all;
}

}  // namespace

Ethdev::Ethdev(uint16_t port_id, uint32_t groups, bool is_ours)
    : id(port_id), bursts_(groups), is_ours_(is_ours) {
  if (rte_eth_dev_info info{}; rte_eth_dev_info_get(id, &info) == 0 && info.device != nullptr)
    device_name_ = rte_dev_name(info.device);
  std::unique_lock lock(watched().mutex);
  watched().ports.push_back(*this);
  // VFIO and uevents report a removal to EAL, not to the PMD. This callback is never unregistered, because
  // rte_dev_event_callback_unregister() would also remove the application's.
  if (!watched().has_device_callback)
    watched().has_device_callback =
        experimental::dev_event_callback_register(nullptr, on_device_event, nullptr) == 0;
  bool registered = watched().has_device_callback;
  lock.unlock();
  for (const rte_eth_event_type type : kRemovalEvents)
    registered = registered && rte_eth_dev_callback_register(id, type, on_port_event, this) == 0;
  if (registered) return;
  stop_watching();
  throw std::bad_alloc();
}

Ethdev::~Ethdev() { stop_watching(); }

void Ethdev::stop_watching() {
  // This uses RTE_ETH_ALL, because callbacks outlive a closed port and ethdev then rejects its id.
  for (const rte_eth_event_type type : kRemovalEvents)
    rte_eth_dev_callback_unregister(RTE_ETH_ALL, type, on_port_event, this);
  const std::scoped_lock lock(watched().mutex);
  unlink();
}

int Ethdev::on_port_event(uint16_t port_id, rte_eth_event_type type, void* /*context*/, void* /*details*/) {
  const std::scoped_lock lock(watched().mutex);
  watched().ports.for_each([=](Ethdev& port) {
    if (port.id == port_id) type == RTE_ETH_EVENT_INTR_RESET ? port.on_reset_request() : port.on_removal();
  });
  return 0;
}

void Ethdev::on_device_event(const char* name, rte_dev_event_type type, void* /*context*/) {
  const std::scoped_lock lock(watched().mutex);
  watched().ports.for_each([=](Ethdev& port) {
    if (type == RTE_DEV_EVENT_REMOVE && port.device_name_ == name) port.on_removal();
  });
}

void Ethdev::on_removal() {
  if (!removed_.exchange(1)) kLog(RTE_LOG_ERR, "port {} was removed: close its device", id);
  needs_reset_ = false;
  membarrier_all_threads();
  for (const Activity& group : bursts_) group.wait_for_call();
  while (control_calls_ != 0) std::this_thread::yield();
}

// A VF requests a reset when its PF has been reset, and ena and gve do when their firmware has. The port's
// queues no longer work.
void Ethdev::on_reset_request() {
  if (!is_ours_ || removed_.exchange(1)) return;
  needs_reset_ = true;
  kLog(RTE_LOG_ERR, "port {} must be reset: close its device, and open it again", id);
}

// The lock is needed because the queues of ixgbe and e1000 share one interrupt mask. The status is ignored
// because a PMD whose file descriptor is always armed, such as tap, does not implement these calls.
void Ethdev::set_rx_interrupt(uint16_t slot, uint16_t queue, bool enabled) const {
  const Activity::Scope scope(bursts_[slot]);
  const std::scoped_lock lock(interrupt_mutex_);
  if (!removed_)
    std::ignore = (enabled ? rte_eth_dev_rx_intr_enable : rte_eth_dev_rx_intr_disable)(id, queue);
}

Result<> Ethdev::check(int status, std::string_view step) const {
  trace("{} port {}: {}", step, id, status);
  if (status >= 0) return {};
  return fail(-status, "cannot {} port {}: {}", step, id, rte_strerror(-status));
}

}  // namespace rdmapmd::roce
