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

// One next hop. Any thread may read its state. A driver may derive from it, to keep what waits for it.
class Neighbour {
 public:
  struct alignas(uint64_t) State {
    wire::Mac mac;  // zero until it is resolved
    bool resolved;
    // Traffic waits until the next hop is resolved or has failed. Then it is dropped, so that it can time
    // out.
    bool failed;

    bool operator==(const State&) const = default;
  };

  explicit Neighbour(std::optional<wire::Mac> mac = {})
      : state_({mac.value_or(wire::Mac{}), mac.has_value()}) {}
  virtual ~Neighbour() = default;

  [[nodiscard]] State state() const { return state_.load(std::memory_order_relaxed); }

 private:
  friend class NeighbourTable;

  // Whether it is in use by something that holds no NeighbourRef.
  [[nodiscard]] virtual bool in_use() const { return false; }

  std::atomic<State> state_;
  uint32_t probes_ = 0;  // sent since the last reply
  Time next_probe_{};
};

using NeighbourRef = std::shared_ptr<const Neighbour>;

// An entry is probed quickly at first, slowly once it has failed, and now and then once it is resolved. It is
// removed when a probe is due and nothing uses it. One thread at a time uses the table.
class NeighbourTable {
 public:
  struct Hooks {
    // False if there is no room for the frame.
    std::function<bool(const wire::ControlFrame&, Time now)> send;
    // The entry has a new MAC address, or has failed.
    std::function<void(Neighbour&)> on_change;
    const Log& log;
    std::function<std::shared_ptr<Neighbour>()> create = [] { return std::make_shared<Neighbour>(); };
  };

  NeighbourTable(const wire::LocalAddresses& self, Hooks hooks) : self_(self), hooks_(std::move(hooks)) {}

  // Any thread may ask.
  [[nodiscard]] Time deadline() const { return deadline_.load(std::memory_order_relaxed); }
  [[nodiscard]] bool is_local(const wire::Address& address) const {
    return address == wire::Address::of(self_.ip) || address == self_.ip6;
  }

  // The entry of another host, and whether it is new. Throws std::bad_alloc.
  std::pair<const std::shared_ptr<Neighbour>&, bool> lookup(const wire::Address& next_hop, Time now);
  // The same for a new connection or address handle, and for any address. It starts a failed entry again, as
  // the host may have come up since.
  std::pair<NeighbourRef, bool> resolve(const wire::Address& next_hop, Time now);
  // An entry that exists.
  Neighbour& at(const wire::Address& next_hop) { return *entries_.at(next_hop); }
  // Takes the sender's MAC address, if the table has an entry for it.
  void update(const wire::NeighbourMessage& message, Time now);
  // Replies to a request for a local address, makes an entry for its sender, and calls update().
  void reply_and_update(const wire::NeighbourMessage& message, Time now);
  void run_timers(Time now);

  // With a resolver the application does ARP, and the table asks it instead of the network.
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
