#pragma once

#include <infiniband/verbs.h>

#include <vector>

#include "cm/agent.h"

namespace rdmapmd {

// A port of a RoCE or InfiniBand card: its attributes, its GID and P_Key tables, and its rules for addresses.
// Any thread may use it.
class CardPort : public cm::Routing, NonMovable {
 public:
  virtual ~CardPort() = default;

  // Reads the attributes from the card.
  virtual ibv_port_attr query() = 0;
  // Queries the card, and returns an event for each change since the last call. Only the lead poll group
  // calls it.
  virtual std::vector<ibv_event_type> poll_changes() = 0;

  [[nodiscard]] virtual Result<ibv_gid_entry> gid(uint32_t index) const = 0;
  [[nodiscard]] virtual std::vector<uint16_t> pkeys() const = 0;
  [[nodiscard]] virtual __be64 node_guid() const = 0;

  // Checks the attributes of an address handle.
  [[nodiscard]] virtual Result<> check(const ibv_ah_attr& address) const = 0;
  // Checks the address vector and path MTU of a connected QP.
  [[nodiscard]] virtual Result<> check_path(const ibv_qp_attr& attributes) const = 0;
  // Checks that `gid` is a multicast address, and returns the MGID by which the card knows its group.
  [[nodiscard]] virtual Result<wire::Address> mgid_of(const wire::Address& gid) const = 0;

  const uint8_t number;  // on the card, from 1
  const bool is_infiniband;

 protected:
  CardPort(uint8_t port_number, bool infiniband) : number(port_number), is_infiniband(infiniband) {}
};

}  // namespace rdmapmd
