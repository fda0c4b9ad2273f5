#pragma once

#include "common/mellanox/hcr/adapter.h"
#include "common/mellanox/hcr/cq.h"
#include "common/mellanox/packet_receiver.h"

namespace rdmapmd::mellanox {

// A QP of the MLX transport with its CQs and buffers, for the driver's own packets: QP0, QP1, or raw
// Ethernet. The caller builds all the headers. One thread at a time uses it.
class MlxQp {
 public:
  using Receiver = PacketReceiver<HcrCq>;

  struct Attr {
    std::optional<uint32_t> special;  // 0 for QP0, 1 for QP1, or none for an ordinary QPN
    uint32_t receives, receive_size = Receiver::kMaxDatagram;
    // Moves the QP to INIT, RTR or RTS.
    std::function<void(HwQp&, ibv_qp_state)> transition;
  };

  MlxQp(HcrAdapter& adapter, const Attr& attr);

  [[nodiscard]] uint32_t number() const { return qp_->number(); }
  // Copies the headers and the payload, and fills in the SGEs of `packet`. It drops the packet if the SQ is
  // full.
  void send(HcrQp::MlxPacket packet, std::span<const uint8_t> payload);

  // See PacketReceiver.
  void receive(const std::function<void(std::span<const uint8_t>, const ibv_wc&)>& handle) {
    receiver_.receive(qp_->rq, handle);
  }
  [[nodiscard]] bool has_received() const { return receiver_.has_received(); }
  void arm() { receiver_.arm(); }

 private:
  std::unique_ptr<HcrQp> make_qp(HcrAdapter& adapter, const Attr& attr) const;

  uint32_t lkey_;
  pci::DmaBuffer tx_buffers_;
  HcrCq send_cq_;
  Receiver receiver_;
  std::unique_ptr<HcrQp> qp_;
};

}  // namespace rdmapmd::mellanox
