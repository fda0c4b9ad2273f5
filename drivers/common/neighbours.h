// The neighbour table: the MAC addresses of next hops, found by ARP and IPv6 neighbour discovery.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>

#include "common/clock.h"
#include "rdmadev/driver.h"
#include "rdmadev/log.h"
#include "wire/neighbour.h"

namespace rdmapmd {

// The entry of one next hop. Any thread may read its state. A driver may derive from it, to hold the traffic
// that waits for resolution.
class Neighbour {
 public:
  struct alignas(uint64_t) State {
    wire::Mac mac;  // zero until it is resolved
    bool resolved;
    // The next hop has not answered. Traffic waits while neither flag is set. After a failure it is dropped,
    // so that its QP can time out.
    bool failed;

    bool operator==(const State&) const = default;
  };

  explicit Neighbour(std::optional<wire::Mac> mac = {})
      : state_({mac.value_or(wire::Mac{}), mac.has_value()}) {}
  virtual ~Neighbour() = default;

  [[nodiscard]] State state() const { return state_.load(std::memory_order_relaxed); }

 private:
  friend class NeighbourTable;

  // Whether something that holds no NeighbourRef still needs the entry.
  [[nodiscard]] virtual bool in_use() const { return false; }

  std::atomic<State> state_;
  uint32_t probes_ = 0;  // sent since the last reply
  Time next_probe_{};
};

using NeighbourRef = std::shared_ptr<const Neighbour>;

// An entry is probed every 100 ms at first, every second once it has failed, and every 30 s once it is
// resolved. It is removed when a probe is due and nothing uses it. One thread at a time uses the table.
class NeighbourTable {
 public:
  struct Hooks {
    // Sends an ARP or neighbour discovery frame. Returns false if the TX queue has no room.
    std::function<bool(const wire::ControlFrame&, Time now)> send;
    // Called when an entry has a new MAC address, or has failed.
    std::function<void(Neighbour&)> on_change;
    const Log& log;
    std::function<std::shared_ptr<Neighbour>()> create = [] { return std::make_shared<Neighbour>(); };
  };

  NeighbourTable(const wire::LocalAddresses& self, Hooks hooks) : self_(self), hooks_(std::move(hooks)) {}

  // When run_timers() must next be called. Any thread may ask.
  [[nodiscard]] Time deadline() const { return deadline_.load(std::memory_order_relaxed); }
  [[nodiscard]] bool is_local(const wire::Address& address) const {
    return address == wire::Address::of(self_.ip) || address == self_.ip6;
  }

  // Finds or creates the entry of another host, and says whether it is new. Throws std::bad_alloc.
  std::pair<const std::shared_ptr<Neighbour>&, bool> lookup(const wire::Address& next_hop, Time now);
  // Like lookup(), for a new connection or AH. It also accepts local and multicast addresses, and it probes a
  // failed entry afresh, because the host may have come up since.
  std::pair<NeighbourRef, bool> resolve(const wire::Address& next_hop, Time now);
  // The entry must exist.
  Neighbour& at(const wire::Address& next_hop) { return *entries_.at(next_hop); }
  // Learns the sender's MAC address, if the table has an entry for the sender.
  void update(const wire::NeighbourMessage& message, Time now);
  // Replies to a request for a local address, makes an entry for its sender, and calls update().
  void reply_and_update(const wire::NeighbourMessage& message, Time now);
  void run_timers(Time now);
  // One line for each entry: its address, and its MAC address or the state of its resolution.
  [[nodiscard]] std::vector<std::string> describe() const;

  // With a resolver the application does ARP, and the table asks it instead of sending probes.
  [[nodiscard]] bool has_resolver() const { return resolver_.resolve != nullptr; }
  void set_resolver(Resolver resolver, Time now);

 private:
  void probe(const wire::Address& address, Neighbour& neighbour, Time now);
  void on_resolved(Neighbour& neighbour, const wire::Mac& mac, Time now);
  void schedule(Neighbour& neighbour, Time next_probe);

  const wire::LocalAddresses self_;
  Hooks hooks_;
  Resolver resolver_{};
  std::atomic<Time> deadline_ = Time::max();
  std::map<wire::Address, std::shared_ptr<Neighbour>> entries_;
};

}  // namespace rdmapmd
