#pragma once

#include "common/mellanox/hcr/group.h"
#include "mlx4/adapter.h"

namespace rdmapmd::mlx4 {

// A ConnectX poll group, which adds BlueFlame.
class Group final : public HcrGroup {
 public:
  Group(mellanox::Device& owner, uint32_t slot) : HcrGroup(owner, slot) {}

  Made<rdmapmd::Cq> create_cq(rdmapmd_cq_init& init) override;
  std::unique_ptr<mellanox::SendQueue> make_send_queue(mellanox::HwQp& qp,
                                                       const rdmapmd_qp_init& init) override;

  Adapter& mlx4_adapter = static_cast<Adapter&>(adapter);

 private:
  bool next_blue_flame_buffer_ = false;
};

}  // namespace rdmapmd::mlx4
