#pragma once

#include "models/mellanox/subnet_agent.h"

namespace rdmapmd::model::mellanox {

// An InfiniBand port. On a cable its packets have an Ethernet header before them, of a type for experiments,
// so that what carries frames can carry them too. They have no variant CRC.
class InfinibandPort final : public Port {
 public:
  static constexpr uint16_t kFrameType = 0x88b5;

  InfinibandPort(Wiring own_wiring, const SubnetAgent::Node& node)
      : Port(std::move(own_wiring)), agent(node, *this) {}

  [[nodiscard]] bool is_infiniband() const override { return true; }
  void configure(Command& command) override;
  void start() override;
  void stop() override;
  void set_link(bool up) override;
  [[nodiscard]] Bytes frame_of(const Path& path, const wire::TxPacket& packet) const override;
  bool route(Bytes& frame) override;
  std::optional<Arrival> admit(Bytes frame) override;
  [[nodiscard]] bool came_by(const Arrival& arrival, const Path& path) const override;
  [[nodiscard]] bool is_in_partition(const Arrival& arrival, uint32_t pkey_index) const override;

  // Of a packet whose headers the driver wrote, and the first segment of its request.
  [[nodiscard]] Bytes frame_of_raw(const Bytes& packet, const Block& request, bool of_qp0) const;

  SubnetAgent agent;

 private:
  [[nodiscard]] bool owns(uint32_t lid) const {
    return agent.lid() != 0 && (lid & ~agent.path_mask()) == agent.lid();
  }
  void raise_trap(const Arrival& arrival);
};

// Puts the Ethernet header before a packet, and fills in its last four bytes.
Bytes seal_infiniband(const Bytes& packet);

}  // namespace rdmapmd::model::mellanox
