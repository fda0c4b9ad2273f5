#pragma once

#include <memory>
#include <string>

#include "rdmapmd.h"
#include "support/cable.h"

namespace rdmapmd::test {

// Two adapters of one driver and what joins them: all that the conformance suite knows of a driver.
class Fabric {
 public:
  virtual ~Fabric() = default;

  [[nodiscard]] virtual std::string devargs(Side side) const = 0;
  // Once both adapters are open. `turn` polls them and pumps.
  virtual void activate(const std::function<void()>& /*turn*/) {}
  // Lets all that is outside the two drivers take a step.
  virtual void pump() = 0;
  // Skips the test if nothing between the two can lose or delay a packet.
  virtual Cable& cable() = 0;
  // While `call` runs, no large queue finds memory.
  virtual void starve(const std::function<void()>& call);
  // Of side b, as its port reports it. The cable is the caller's to cut.
  virtual void set_link(bool up);
  // No call can cause this fault.
  virtual void break_srq(rdmapmd_srq* srq) = 0;
};

// The devargs of 192.0.2.1 and 2001:db8::1, and of the two addresses after those.
std::string place_of(Side side, unsigned mtu = 9000);

// The software adapter on ring ports.
std::unique_ptr<Fabric> make_roce_fabric();
// The same, but each side is a guest of the device that owns its port.
std::unique_ptr<Fabric> make_joined_fabric();
// The software adapter on shared memory, under a name that no other test has.
std::unique_ptr<Fabric> make_shm_fabric();

}  // namespace rdmapmd::test
