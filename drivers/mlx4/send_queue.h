#pragma once

#include "common/mellanox/send_queue.h"
#include "mlx4/base/hw_qp.h"

namespace rdmapmd::mlx4 {

// Writes ConnectX's send WQEs. _mlx4_ib_post_send shows their layout.
class SendQueue final : public mellanox::SendQueue {
 public:
  // `blue_flame` points to the poll group's choice of its next BlueFlame buffer. It is null without
  // BlueFlame.
  SendQueue(mellanox::Group& group, HwQp& qp, const rdmapmd_qp_init& init, bool* blue_flame)
      : mellanox::SendQueue(group, qp, init),
        xrc_(init.type == IBV_QPT_XRC_SEND),
        blue_flame_(blue_flame),
        held_wqes_(is_ud_ ? ring_.wq_size.entries : 0) {}

  void release_datagrams(bool even_if_unresolved) override;
  void clear() override;

 private:
  // A UD WQE that is written, but waits for its next hop's MAC address.
  struct HeldWqe {
    NeighbourRef next_hop;
    SendOpcode opcode;
  };

  void write_wqe(const ibv_send_wr& wr) override;
  size_t write_fast_path(std::span<const ibv_send_wr> wrs) override;
  void write_doorbell() override;
  template <bool kXrc>
  size_t write_fast_path_for(std::span<const ibv_send_wr> wrs);
  bool write_datagram_segment(const ibv_send_wr& wr, DatagramSegment& segment, SendOpcode opcode);

  bool xrc_;
  bool* blue_flame_;
  uint32_t doorbell_head_ = 0;      // the SQ's head at the last doorbell
  std::vector<HeldWqe> held_wqes_;  // by slot
};

}  // namespace rdmapmd::mlx4
