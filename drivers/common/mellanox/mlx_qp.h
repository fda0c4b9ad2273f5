#pragma once

#include "common/mellanox/adapter.h"
#include "common/mellanox/base/hw_cq.h"

namespace rdmapmd::mellanox {

// A QP of the MLX transport with its CQs and buffers, for the driver's own packets: QP0, QP1, or raw
// Ethernet. The caller builds all the headers. One thread at a time uses it.
class MlxQp final : HwEventHandler {
 public:
  // Receive buffers hold the largest MTU. With shorter ones, any host could put the QP in the error state.
  static constexpr uint32_t kMaxDatagram = 4096 + 64;

  struct Attr {
    std::optional<uint32_t> special;  // 0 for QP0, 1 for QP1, or none for an ordinary QPN
    uint32_t receives, receive_size = kMaxDatagram;
    // Moves the QP to INIT, RTR or RTS.
    std::function<void(HwQp&, ibv_qp_state)> transition;
  };

  MlxQp(Adapter& adapter, const Attr& attr);

  [[nodiscard]] uint32_t number() const { return qp_->attr.number; }
  // Copies the headers and the payload, and fills in the SGEs of `packet`. It drops the packet if the SQ is
  // full.
  void send(HwQp::MlxPacket packet, std::span<const uint8_t> payload);
  // Passes each received packet to `handle`. If that throws, the packet is dropped.
  void receive(const std::function<void(std::span<const uint8_t>, const ibv_wc&)>& handle);
  // Any thread may call it.
  [[nodiscard]] bool has_received() const {
    return recv_cq_.has_cqe(polled_to_.load(std::memory_order_relaxed));
  }
  // Requests an event at the next packet. Only the lead poll group's thread may call it.
  void arm() {
    if (!std::exchange(armed_, true)) recv_cq_.arm(false, 0);
  }

 private:
  void on_event(HwEvent /*type*/) override {
    recv_cq_.on_completion_event();
    armed_ = false;
  }
  void post_receives();

  bool armed_ = false;
  uint32_t lkey_, receive_size_;
  pci::DmaBuffer tx_buffers_, rx_buffers_;
  HwCq send_cq_, recv_cq_;
  EventRouter::Subscription subscription_;
  std::atomic<uint32_t> polled_to_ = 0;
  std::unique_ptr<ResourceId> qpn_;
  std::unique_ptr<HwQp> qp_;
};

}  // namespace rdmapmd::mellanox
