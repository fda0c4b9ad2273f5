#pragma once

#include "common/mellanox/base/queue_pair.h"
#include "mlx4/base/port.h"
#include "mlx4/base/send_ring.h"

namespace rdmapmd::mlx4 {

using QpChange = mellanox::QpChange<QpContext>;

class QueuePair final : public mellanox::QueuePair {
 public:
  QueuePair(Hca& hca, const Port& port, const Ties& own_ties);
  ~QueuePair() override { reset(); }

  void take(const Step& step, const wire::Mac& next_hop) override;
  void send(const Frame& frame) override;

  // `change` needs none of the ties.
  void move(QpState to, QpChange change, bool tells_of_drain = false);
  // The part of a path that leads out of the port.
  [[nodiscard]] QpPath way_out(uint8_t service_level = 0) const;

  void ring() { hca_.doorbells.write(pci::Register32{ties.uar * Hca::kUarSize + 0x14}, ties.number << 8); }
  // In place of the doorbell, hands the card a copy of the last request. False if it does not fit.
  bool ring_with_copy(bool& second_buffer);

 private:
  void clear() noexcept override;
  [[nodiscard]] QpPath path_to(const ibv_ah_attr& peer, const wire::Mac& next_hop) const;

  const Hca::Features& has_;
  const uint8_t port_;
  const EthernetPort* const ethernet_;  // null on InfiniBand
};

}  // namespace rdmapmd::mlx4
