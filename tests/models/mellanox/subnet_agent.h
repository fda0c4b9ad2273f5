#pragma once

#include <infiniband/verbs.h>

#include <map>

#include "models/mellanox/port.h"

namespace rdmapmd::model::mellanox {

// The firmware's part in managing a subnet: it keeps what the subnet manager sets, and answers for the port.
class SubnetAgent {
 public:
  struct Node {
    wire::Mac mac;
    uint16_t device;
    unsigned ports;
    ibv_mtu mtu;
  };

  SubnetAgent(const Node& node, const Port& port);

  // For MAD_IFC.
  Block answer(Command& command);
  // Of a packet in a partition that the port is not in. Null with no manager to tell.
  std::optional<Block> note_bad_pkey(uint32_t source_lid, uint16_t pkey);
  void set_link(bool up);
  void set_capabilities(uint32_t mask) { info_.set({20, 4}, mask); }

  [[nodiscard]] ibv_port_state state() const { return static_cast<ibv_port_state>(info_[{32, 1, 0, 4}]); }
  [[nodiscard]] uint32_t lid() const { return info_[{16, 2}]; }
  [[nodiscard]] uint32_t path_mask() const { return (1U << info_[{34, 1, 0, 3}]) - 1; }
  [[nodiscard]] wire::Address gid() const {
    return Block(16)
        .set({0, 8}, info_.wide({8, 8}))
        .set({8, 8}, guid(port_.wiring.number))
        .raw<wire::Address>(0);
  }
  [[nodiscard]] uint16_t pkey(uint32_t index) const;
  [[nodiscard]] size_t mtu() const { return size_t{128} << info_[{41, 1, 0, 4}]; }

 private:
  // Port 0 stands for the node.
  [[nodiscard]] uint64_t guid(unsigned port) const;
  // Null for a value that it does not take.
  std::optional<Block> subnet_attribute(uint32_t attribute, uint32_t modifier, const Block* given);
  bool set_port_info(const Block& given);
  [[nodiscard]] Block counters(const Block& given) const;

  Node node_;
  const Port& port_;
  Block info_{64};
  std::map<std::pair<uint32_t, uint32_t>, Block> tables_;  // by attribute and block
};

}  // namespace rdmapmd::model::mellanox
