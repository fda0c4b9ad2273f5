#pragma once

#include "mlx4/base/work_rings.h"

namespace rdmapmd::mlx4 {

// A QP as the card has it: a number, two rings and a state. One thread at a time uses it.
class QueuePair : Pinned {
 public:
  // What never changes.
  struct Ties {
    QpService service;
    uint32_t pd, uar, send_cq, receive_cq;
    std::optional<uint32_t> srq;
    uint32_t xrc_domain = 0;
  };

  QueuePair(Hca& hca, uint32_t own_number, const Ties& ties, Shape send, Shape receive);
  ~QueuePair() { reset(); }

  // `change` needs none of the ties.
  void move(QpState to, QpChange change, bool tells_of_drain = false);
  void reset() noexcept;
  // Also learns of the states that the card enters by itself.
  QpContext query();
  [[nodiscard]] QpState state() const { return state_; }

  void ring() { hca_.doorbells.write(pci::Register32{ties_.uar * Hca::kUarSize + 0x14}, number << 8); }
  // In place of the doorbell, hands the card a copy of the last request. False if it does not fit.
  bool ring_with_copy(bool& second_buffer);
  void publish_receives() { record_.set(receives.head & 0xffff); }

  const uint32_t number;

 private:
  Hca& hca_;
  Ties ties_;
  QpState state_ = QpState::reset;
  Ring ring_;
  DoorbellRecord record_;

 public:
  SendRing sends;
  ReceiveRing receives;
};

}  // namespace rdmapmd::mlx4
