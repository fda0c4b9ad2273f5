#pragma once

#include "common/mellanox/send_queue.h"
#include "mlx4/base/queue_pair.h"

namespace rdmapmd::mlx4 {

class SendQueue final : public mellanox::SendQueue {
 public:
  // `blue_flame` is null, or says which of the group's buffers is next.
  SendQueue(mellanox::Group& group, QueuePair& qp, const rdmapmd_qp_init& init, bool* blue_flame)
      : mellanox::SendQueue(group, qp, init),
        xrc_(init.type == IBV_QPT_XRC_SEND),
        blue_flame_(blue_flame),
        holds_(datagrams_ ? ring_.shape.entries : 0) {}

  void release_datagrams(bool even_without_address) override;
  void clear() override;

 private:
  struct Held {
    NeighbourRef next_hop;
    SendOpcode opcode;
  };

  void write(const ibv_send_wr& wr) override;
  size_t write_usual(std::span<const ibv_send_wr> requests) override;
  void ring_doorbell() override;
  template <bool kXrc>
  size_t write_usual_of(std::span<const ibv_send_wr> requests);
  bool write_address(const ibv_send_wr& wr, DatagramSegment& segment, SendOpcode opcode);

  bool xrc_;
  bool* blue_flame_;
  uint32_t rung_ = 0;
  std::vector<Held> holds_;  // by slot
};

}  // namespace rdmapmd::mlx4
