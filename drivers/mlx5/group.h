#pragma once

#include "common/mellanox/group.h"
#include "mlx5/adapter.h"

namespace rdmapmd::mlx5 {

// A poll group, which makes mlx5's queues.
class Group final : public mellanox::Group {
 public:
  Group(mellanox::Device& owner, uint32_t slot);

  Made<rdmapmd::Cq> create_cq(rdmapmd_cq_init& init) override;
  std::unique_ptr<mellanox::HwQp> make_hw_qp(rdmapmd_qp_init& init) override;
  std::unique_ptr<mellanox::HwSrq> make_hw_srq(const HwSrq::Attr& attr) override;
  std::unique_ptr<mellanox::SendQueue> make_send_queue(mellanox::HwQp& qp,
                                                       const rdmapmd_qp_init& init) override;

 private:
  void size_send_queue(ibv_qp_cap& cap, HwQp::Attr& attr) const;
  [[nodiscard]] WqSize size_receive_queue(ibv_qp_cap& cap) const;

  Adapter& mlx5_adapter_;
};

}  // namespace rdmapmd::mlx5
