#pragma once

#include "common/mellanox/adapter.h"

namespace rdmapmd::mellanox {

// The receive buffers and the receive CQ of one of the driver's own queues, such as QP1. `FamilyCq` is a
// final class derived from HwCq. One thread at a time uses it.
template <class FamilyCq>
class PacketReceiver final : HwEventHandler {
 public:
  // A buffer for a datagram holds the largest MTU. With a shorter one, any host could put the QP in error.
  static constexpr uint32_t kMaxDatagram = 4096 + 64;

  // `cq_args` make a CQ that holds `buffers` CQEs, and whose events go to the EQ for asynchronous events.
  template <class... Args>
  PacketReceiver(Adapter& adapter, uint32_t buffers, uint32_t buffer_size, Args&&... cq_args)
      : lkey_(adapter.driver_lkey),
        buffer_size_(buffer_size),
        buffers_(adapter.dma, size_t{buffers} * buffer_size),
        cq_(std::forward<Args>(cq_args)...),
        subscription_(adapter.async_events(), {EventRouter::Kind::cq, cq_.number()},
                      adapter.event_queues.front(), *this) {}

  [[nodiscard]] uint32_t cqn() const { return cq_.number(); }

  // Fills the RQ, which has as many entries as there are buffers.
  void post_receives(ReceiveRing& ring) {
    while (ring.outstanding() < ring.wq_size.entries) {
      const uint64_t slot = ring.head % ring.wq_size.entries;
      ibv_sge buffer{buffers_.address() + slot * buffer_size_, buffer_size_, lkey_};
      ring.post({.wr_id = slot, .sg_list = &buffer, .num_sge = 1});
    }
    ring.update_db();
  }

  // Passes each received packet to `handle`. If that throws, the packet is dropped.
  void receive(ReceiveRing& ring,
               const std::function<void(std::span<const uint8_t>, const ibv_wc&)>& handle) {
    const auto on_cqe = [&](const DecodedCqe& completion) {
      const ibv_wc& wc = completion.wc;
      if (ring.outstanding() == 0 || wc.byte_len > buffer_size_) return cq_.fail_on_bad_cqe();
      const uint64_t slot = ring.complete();
      if (wc.status == IBV_WC_SUCCESS)
        try_quietly([&] { handle({buffers_.data() + slot * buffer_size_, wc.byte_len}, wc); });
    };
    cq_.drain(std::ref(on_cqe));  // a copy would allocate
    polled_to_.store(cq_.consumer_index(), std::memory_order_relaxed);
    // The buffers are posted again only now, when the CQ has room for their CQEs.
    post_receives(ring);
  }

  // Any thread may call it.
  [[nodiscard]] bool has_received() const { return cq_.has_cqe(polled_to_.load(std::memory_order_relaxed)); }
  // Requests an event at the next packet. Only the lead poll group's thread may call it.
  void arm() {
    if (!std::exchange(armed_, true)) cq_.arm(false, 0);
  }

 private:
  void on_event(HwEvent /*type*/) override {
    cq_.on_completion_event();
    armed_ = false;
  }

  bool armed_ = false;
  const uint32_t lkey_, buffer_size_;
  pci::DmaBuffer buffers_;
  FamilyCq cq_;
  EventRouter::Subscription subscription_;
  std::atomic<uint32_t> polled_to_ = 0;
};

}  // namespace rdmapmd::mellanox
