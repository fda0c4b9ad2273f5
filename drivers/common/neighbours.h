#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>

#include "common/search.h"
#include "rdmadev/log.h"
#include "wire/discovery.h"

namespace rdmapmd {

// What is known of one next hop. Any thread may read it.
class Neighbour {
 public:
  explicit Neighbour(std::optional<wire::Mac> mac = {})
      : state_({mac.value_or(wire::Mac{}), mac.has_value()}) {}

  struct alignas(uint64_t) State {
    wire::Mac mac;  // zero until it is found
    bool found, given_up;
    bool operator==(const State&) const = default;
  };

  [[nodiscard]] State state() const { return state_.load(std::memory_order_relaxed); }
  // Says whether that is a change.
  bool set(State next) { return state_.exchange(next) != next; }

 private:
  std::atomic<State> state_;
};

using NeighbourRef = std::shared_ptr<const Neighbour>;

// The device's table of MAC addresses. An entry is kept fresh while anyone holds it. One thread at a time
// uses it.
class Neighbours {
 public:
  struct Hooks {
    std::function<void(const wire::Discovery::Frame&)> send;
    std::function<void()> on_change;
    const Log& log;
  };

  Neighbours(const wire::Station& self, Hooks hooks) : self_(self), hooks_(std::move(hooks)) {}

  // Any thread may ask.
  [[nodiscard]] Time deadline() const { return deadline_.load(std::memory_order_relaxed); }
  // Also says whether it has begun a search.
  std::pair<NeighbourRef, bool> look_for(const wire::Address& next_hop, Time now);
  void on_message(const wire::Discovery& message, Time now);
  void run_timers(Time now);

 private:
  struct Entry {
    std::shared_ptr<Neighbour> neighbour = std::make_shared<Neighbour>();
    Search search;
  };

  void ask(const wire::Address& address, Entry& entry, Time now);

  wire::Station self_;
  Hooks hooks_;
  std::atomic<Time> deadline_ = Time::max();
  std::map<wire::Address, Entry> table_;
};

}  // namespace rdmapmd
