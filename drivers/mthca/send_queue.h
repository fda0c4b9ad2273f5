#pragma once

#include "common/mellanox/send_queue.h"
#include "mthca/base/queue_pair.h"

namespace rdmapmd::mthca {

class SendQueue final : public mellanox::SendQueue {
 public:
  SendQueue(mellanox::Group& group, QueuePair& qp, const rdmapmd_qp_init& init)
      : mellanox::SendQueue(group, qp, init), base_(qp.base()) {}

 private:
  void write(const ibv_send_wr& wr) override;
  size_t write_usual(std::span<const ibv_send_wr> requests) override;
  void ring_doorbell() override { static_cast<QueuePair&>(qp_).ring(); }
  // Ends the request at `ring.head`, whose other segments are written.
  void finish(SendRing& ring, const ibv_send_wr& wr, uint8_t* start, const uint8_t* end);

  const uint8_t* const base_;
};

}  // namespace rdmapmd::mthca
