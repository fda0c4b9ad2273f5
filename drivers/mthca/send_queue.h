#pragma once

#include "common/mellanox/send_queue.h"
#include "mthca/base/hw_qp.h"

namespace rdmapmd::mthca {

// Writes InfiniHost's send WQEs. mthca_arbel_post_send shows their layout.
class SendQueue final : public mellanox::SendQueue {
 public:
  SendQueue(mellanox::Group& group, HwQp& qp, const rdmapmd_qp_init& init)
      : mellanox::SendQueue(group, qp, init), wqe_base_(qp.wqe_base()) {}

 private:
  void write_wqe(const ibv_send_wr& wr) override;
  size_t write_fast_path(std::span<const ibv_send_wr> wrs) override;
  void write_doorbell() override { static_cast<HwQp&>(qp_).ring_doorbell(); }
  // Writes the first segment of the WQE at `ring.head`, whose other segments end at `end`, and links it.
  void finish_wqe(SendRing& ring, const ibv_send_wr& wr, uint8_t* start, const uint8_t* end);

  const uint8_t* const wqe_base_;
};

}  // namespace rdmapmd::mthca
