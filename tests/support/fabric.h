#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#include "models/corruption.h"
#include "rdmapmd.h"
#include "support/cable.h"

namespace rdmapmd::test {

// Two adapters of one driver and the link between them. The conformance suite knows a driver only through
// this interface.
class Fabric {
 public:
  virtual ~Fabric() = default;

  [[nodiscard]] virtual std::string devargs(Side side) const = 0;
  // Acts as the SM and brings InfiniBand ports to ACTIVE, once both adapters are open. `turn` polls the
  // adapters and calls pump().
  virtual void activate(const std::function<void()>& /*turn*/) {}
  // Advances everything outside the two drivers by one step: the cable, and any card models.
  virtual void pump() = 0;
  // Skips the test if the link cannot lose or delay a packet, as in shared memory.
  virtual Cable& cable() = 0;
  // Runs `call` while allocations for large queues fail.
  virtual void without_memory(const std::function<void()>& call);
  // Sets the link state that side b's port reports. The caller must stop the cable's frames itself.
  virtual void set_link(bool up);
  // Injects the catastrophic error behind IBV_EVENT_SRQ_ERR, which no verb can cause.
  virtual void break_srq(rdmapmd_srq* srq) = 0;
  // Has side b's card corrupt its DMA writes from now on. Only a card can.
  virtual void corrupt(const model::Corruption& /*corruption*/) {
    throw std::logic_error("there is no card");
  }
};

// The address and MTU devargs of a side: 192.0.2.1 and 2001:db8::1 for a, 192.0.2.2 and 2001:db8::2 for b.
// An `mtu` of 0 is left out.
std::string address_devargs(Side side, unsigned mtu = 9000);

// The software adapter on two net_ring ports.
std::unique_ptr<Fabric> make_roce_fabric();
// The same, but each side joins (`join=`) a port that another device owns and shares.
std::unique_ptr<Fabric> make_joined_fabric();
// The software adapter in shared memory, under a name that is unique to this process.
std::unique_ptr<Fabric> make_shm_fabric();
// The same without direct transfers, so that the rings carry everything.
std::unique_ptr<Fabric> make_shm_rings_fabric();
// The udp device at each end of a cable between two TAP interfaces, which tests/support/with-taps makes.
std::unique_ptr<Fabric> make_udp_fabric();
// The same with only IPv6.
std::unique_ptr<Fabric> make_udp6_fabric();

}  // namespace rdmapmd::test
