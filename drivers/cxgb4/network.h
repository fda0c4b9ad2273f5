#pragma once

#include "common/neighbours.h"
#include "cxgb4/base/offload.h"

namespace rdmapmd::cxgb4 {

// An entry of the card's L2 table (L2T), which gives offloaded connections the MAC address of a next hop. It
// is rewritten when the neighbour's address changes.
struct L2tEntry {
  L2tEntry(Hca& hca, NeighbourRef next_hop) : index(hca.l2t), neighbour(std::move(next_hop)) {}

  const Allocation index;
  const NeighbourRef neighbour;
  wire::Mac written_mac{};
  std::atomic<bool> is_ready = false;  // it has been written at least once
};

// What a kernel's network stack would do for the port: ARP, neighbour discovery, and resetting TCP
// connections that are not offloaded. Any thread may use it.
class Network : NonMovable {
 public:
  // `on_change` is called when an L2T entry may have become ready, its neighbour has failed, or deadline()
  // has changed.
  Network(Hca& hca, Port& port, Control& control, std::function<void()> on_change);

  // The entry of the next hop towards `address`, to which there must be a path. Throws Failure.
  std::shared_ptr<const L2tEntry> l2t_entry_for(const wire::Address& address);

  std::vector<std::string> neighbours() {
    const std::scoped_lock lock(mutex_);
    return neighbours_.describe();
  }

  // Only the lead group calls these three.
  void poll(Time now) {
    if (rx_queue_.has_entries() || deadline() <= now) [[unlikely]]
      process();
  }
  void arm();
  [[nodiscard]] Time deadline() const { return neighbours_.deadline(); }

 private:
  void process();
  void on_frame(std::span<const uint8_t> frame);
  void send(const wire::ControlFrame& frame);
  void refresh_l2t();

  Hca& hca_;
  const Port& port_;
  Control& control_;
  std::function<void()> on_change_;
  const wire::LocalAddresses self_;
  const Clock clock_ = Clock::of_eal();
  std::mutex mutex_;
  IngressQueue rx_queue_;
  EgressQueue tx_queue_;
  Undo stop_port_;
  NeighbourTable neighbours_;
  std::map<wire::Address, std::weak_ptr<L2tEntry>> l2t_entries_;
};

}  // namespace rdmapmd::cxgb4
