// The driver's own queues on the port: those for plain Ethernet frames, and QP1. One thread at a time uses
// them.
#pragma once

#include "common/mellanox/packet_receiver.h"
#include "mlx5/adapter.h"
#include "mlx5/base/steering.h"

namespace rdmapmd::mlx5 {

using PacketHandler = std::function<void(std::span<const uint8_t>, const ibv_wc&)>;

// Counts the outstanding WQEs of one of the driver's SQs, and owns its CQ. Every WQE is signaled, and takes
// two WQEBBs.
class SendSlots {
 public:
  static constexpr uint32_t kSlots = 256, kWqeSize = 2 * BlockRing::kBlock, kBlocks = 2 * kSlots;

  explicit SendSlots(Adapter& adapter) : cq_(adapter.hca, kSlots, adapter.driver_uar, adapter.async_eq.eq) {}

  [[nodiscard]] uint32_t cqn() const { return cq_.number(); }
  // Polls the CQ, and reserves room for one WQE. Returns false if the SQ is full.
  bool take();

 private:
  HwCq cq_;
  uint32_t outstanding_ = 0;
};

// An RQ and its TIR, with the flow table that feeds them, and an SQ and its TIS (Linux's en_main.c).
class EthernetQueues {
 public:
  EthernetQueues(Adapter& adapter, std::span<const wire::Mac> macs);

  // Drops the frame if the SQ is full. The whole frame is sent inline, so it must fit in one WQE.
  void send(std::span<const uint8_t> frame);
  void receive(const PacketHandler& handle) { receiver.receive(ring_, handle); }

  PacketReceiver<HwCq> receiver;

 private:
  Object create_rq(Adapter& adapter);
  Object create_sq(Adapter& adapter);

  const Uar& uar_;
  const Object transport_domain_;
  QueueMemory rq_memory_, sq_memory_;
  DoorbellRecord rq_db_record_, sq_db_record_;
  ReceiveRing ring_;
  const Object rq_, tir_;
  const Steering steering_;
  SendSlots slots_;
  const Object tis_, sq_;
  BlockRing blocks_;
};

// QP1. The HCA builds the headers of its packets, as it does for a UD QP.
class GsiQp {
 public:
  explicit GsiQp(Adapter& adapter);

  // Returns false if the SQ is full.
  bool send(const cm::Mad& mad, const AddressSegment& to);
  void receive(const PacketHandler& handle) { receiver.receive(qp_->rq, handle); }

  PacketReceiver<HwCq> receiver;

 private:
  const uint32_t lkey_;
  pci::DmaBuffer mads_;
  SendSlots slots_;
  const std::unique_ptr<HwQp> qp_;
};

}  // namespace rdmapmd::mlx5
