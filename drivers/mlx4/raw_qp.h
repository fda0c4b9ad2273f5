#pragma once

#include "mlx4/base/completion_ring.h"
#include "mlx4/base/port.h"
#include "mlx4/base/queue_pair.h"
#include "mlx4/event_router.h"

namespace rdmapmd::mlx4 {

// A QP of the driver's own, for frames whose headers it writes. One thread at a time uses it.
class RawQp final : Subject {
 public:
  // QP 1 takes datagrams of both versions of RoCE, but sends only v1.
  enum class Role : uint8_t { ethernet, qp1, qp1_v2_sender };

  struct Home {
    Hca& hca;
    const Port& port;
    const PrivateDomain& domain;
    EventRouter& events;
    Inbox& inbox;
    uint32_t uar;
  };

  RawQp(const Home& home, Role role);

  [[nodiscard]] uint32_t number() const { return qp_.number; }
  // For Ethernet `headers` is empty. What finds the queue full is lost.
  void send(const wire::Mac& to, std::span<const uint8_t> headers, std::span<const uint8_t> payload);
  void receive(const std::function<void(std::span<const uint8_t>)>& take);
  // Any thread may ask.
  [[nodiscard]] bool has_arrivals() const {
    return received_.find(seen_.load(std::memory_order_relaxed)) != nullptr;
  }
  // Only the inbox's thread may call it.
  void arm() {
    if (!std::exchange(armed_, true)) received_.arm(false, 0);
  }

 private:
  void on_event(EventType /*type*/) override {
    received_.note_event();
    armed_ = false;
  }
  void start(const Port& port);
  void post_receive(uint64_t slot);

  Role role_;
  bool armed_ = false;
  uint32_t key_, receive_size_;
  wire::Mac own_mac_;
  pci::DmaBuffer outgoing_, incoming_;
  CompletionRing sent_, received_;
  EventRouter::Subscription subscription_;
  std::atomic<uint32_t> seen_ = 0;
  std::unique_ptr<Number> own_number_;
  QueuePair qp_;
};

}  // namespace rdmapmd::mlx4
