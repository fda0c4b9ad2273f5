#pragma once

#include "common/mellanox/hcr/qp.h"
#include "mlx4/base/port.h"
#include "mlx4/base/send_wqe.h"

namespace rdmapmd::mlx4 {

using QpParam = mellanox::QpParam<QpContext>;

// A ConnectX QP: its QPC, its doorbell and BlueFlame.
class HwQp final : public HcrQp {
 public:
  HwQp(Hca& hca, const CardPort& port, const Attr& qp_attr);
  ~HwQp() override { reset(); }

  void modify(const QpModify& change, const wire::Mac& next_hop) override;
  void send(const MlxPacket& packet) override;

  // Adds the fields that come from `attr` to `param`, and runs the transition's command.
  void transition_to(QpState to, QpParam param, bool sqd_event = false);
  // The fields of a path that do not depend on the peer: the port, the scheduling queue and the counter.
  [[nodiscard]] QpPath local_path(uint8_t sl = 0) const;

  void ring_doorbell() {
    hca_.doorbells.write(pci::Register32{attr.uar * Hca::kUarSize + 0x14}, attr.number << 8);
  }
  // Writes the last WQE to a BlueFlame buffer instead of ringing the doorbell, which saves the HCA a DMA
  // read. Returns false if the WQE does not fit.
  bool ring_blue_flame(bool& second_buffer);

 private:
  void init_wqes() noexcept override;
  [[nodiscard]] QpPath path_to(const ibv_ah_attr& peer, const wire::Mac& next_hop) const;

  const Hca::Features& features_;
  const uint8_t port_;
  const EthernetPort* const ethernet_;  // null on InfiniBand
};

}  // namespace rdmapmd::mlx4
