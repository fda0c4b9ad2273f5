#pragma once

#include "mlx4/adapter.h"

namespace rdmapmd::mlx4 {

// A ConnectX poll group, which adds XRC and BlueFlame.
class Group final : public mellanox::Group {
 public:
  Group(mellanox::Device& owner, uint32_t slot) : mellanox::Group(owner, slot) {}

  Made<rdmapmd::Cq> create_cq(rdmapmd_cq_init& init) override;
  Made<rdmapmd::Srq> create_srq(rdmapmd_srq_init& init) override;
  Made<rdmapmd::Qp> create_qp(rdmapmd_qp_init& init) override;
  Made<rdmapmd::Qp> open_qp(const rdmapmd_qp_init& init, uint32_t number) override;
  std::unique_ptr<mellanox::SendQueue> make_send_queue(mellanox::HwQp& qp,
                                                       const rdmapmd_qp_init& init) override;
  void resume() override;

  Adapter& mlx4_adapter = static_cast<Adapter&>(adapter);

 private:
  bool next_blue_flame_buffer_ = false;
};

}  // namespace rdmapmd::mlx4
