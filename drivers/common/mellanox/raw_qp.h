#pragma once

#include "common/mellanox/adapter.h"
#include "common/mellanox/base/completion_ring.h"

namespace rdmapmd::mellanox {

// A QP of the driver's own, for packets whose headers it writes. One thread at a time uses it.
class RawQp final : Subject {
 public:
  // A receive that is too short would let any host end the QP.
  static constexpr uint32_t kLargestDatagram = 4096 + 64;

  struct Terms {
    std::optional<uint32_t> special;  // QP 0 or QP 1
    uint32_t receives, receive_size = kLargestDatagram;
    // Takes the QP to INIT, RTR or RTS.
    std::function<void(QueuePair&, ibv_qp_state)> move;
  };

  RawQp(Adapter& adapter, const Terms& terms);

  [[nodiscard]] uint32_t number() const { return qp_->ties.number; }
  // `frame` needs none of its parts. What finds the queue full is lost.
  void send(QueuePair::Frame frame, std::span<const uint8_t> payload);
  // What `take` throws loses its packet.
  void receive(const std::function<void(std::span<const uint8_t>, const ibv_wc&)>& take);
  // Any thread may ask.
  [[nodiscard]] bool has_arrivals() const { return received_.has(seen_.load(std::memory_order_relaxed)); }
  // Only the lead group's thread may call it.
  void arm() {
    if (!std::exchange(armed_, true)) received_.arm(false, 0);
  }

 private:
  void on_event(EventType /*type*/) override {
    received_.note_event();
    armed_ = false;
  }
  void post_receives();

  bool armed_ = false;
  uint32_t key_, receive_size_;
  pci::DmaBuffer outgoing_, incoming_;
  CompletionRing sent_, received_;
  EventRouter::Subscription subscription_;
  std::atomic<uint32_t> seen_ = 0;
  std::unique_ptr<Number> own_number_;
  std::unique_ptr<QueuePair> qp_;
};

}  // namespace rdmapmd::mellanox
