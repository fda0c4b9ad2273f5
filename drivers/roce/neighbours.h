#pragma once

#include <map>

#include "common/search.h"
#include "rdmadev/driver.h"
#include "roce/path.h"
#include "wire/discovery.h"

namespace rdmapmd::roce {

// One poll group's table of MAC addresses. Only what it sends adds entries.
class Neighbours {
 public:
  class Asker {
   public:
    // False if there is no room.
    virtual bool ask(const wire::Discovery::Frame& question, Time now) = 0;

   protected:
    ~Asker() = default;
  };

  Neighbours(const wire::Station& self, Asker& asker, transport::Scheduler& scheduler)
      : self_(self), asker_(asker), scheduler_(scheduler) {}

  [[nodiscard]] Time deadline() const { return deadline_; }

  [[nodiscard]] bool has_resolver() const { return resolver_.resolve != nullptr; }
  // Asks about all of them again.
  void set_resolver(Resolver resolver, Time now);

  // Throws std::bad_alloc.
  void look_for(const wire::Address& next_hop, Time now);
  // Opens the path once the next hop, which is being looked for, is found or given up on.
  void attach(Path& path, const wire::Address& next_hop);
  // For a datagram: completes `way`, or returns the gate to wait at.
  transport::Gate* direct(Way& way, const wire::Address& next_hop, Time now);
  void learn(const wire::Discovery& message, Time now);
  void run_timers(Time now);

 private:
  struct Neighbour {
    std::optional<wire::Mac> mac;
    Search search;
    List<Path> paths;
    transport::Gate gate;

    [[nodiscard]] bool given_up() const;
    // False while it is being looked for.
    bool direct(Way& way) const;
  };

  [[nodiscard]] bool is_self(const wire::Address& address) const {
    return address == wire::Address::of(self_.ip) || address == self_.ip6;
  }
  void loop_back(Way& way) const;
  void open_all(Neighbour& neighbour);
  void on_answer(Neighbour& neighbour, const wire::Mac& mac, Time now);
  void ask(const wire::Address& address, Neighbour& neighbour, Time now);

  const wire::Station& self_;
  Asker& asker_;
  transport::Scheduler& scheduler_;
  Resolver resolver_{};
  Time deadline_ = transport::kNever;
  std::map<wire::Address, Neighbour> table_;
};

}  // namespace rdmapmd::roce
