#pragma once

#include "roce/port/forwarder.h"
#include "roce/port/medium.h"
#include "roce/shm/port_space.h"

namespace rdmapmd::roce {

// A port has one QP1 but many poll groups, each with a CM agent. This records one group's CM bindings, and
// finds the group that a received MAD is for.
class CmSteering final : public cm::PortSpace, NonMovable {
 public:
  CmSteering(PortMedium& medium, uint16_t slot, Forwarder& forwarder);

  Result<cm::Claim> claim(const cm::Binding& binding, const cm::Binding* old) override;
  // Returns the slot that the MAD goes to next. It is this group's own slot if no recipient is known.
  uint32_t slot_for(const cm::Mad& mad);

 private:
  const uint16_t slot_;
  const bool port_is_shared_;
  Forwarder& forwarder_;
  ServiceTable& local_bindings_;     // of this process
  SharedPortSpace shared_bindings_;  // of all processes, if the port is shared
};

}  // namespace rdmapmd::roce
