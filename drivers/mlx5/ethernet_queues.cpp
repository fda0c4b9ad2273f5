#include "mlx5/ethernet_queues.h"

#include "common/mellanox/send_wr.h"
#include "common/vlan.h"
#include "mlx5/base/wq.h"
#include "wire/headers.h"

namespace rdmapmd::mlx5 {
namespace {

constexpr WqSize kFrameRq{64, sizeof(DataSegment)}, kMadRq{256, sizeof(DataSegment)};
// The first two fields have the same offset in an RQ's context and an SQ's. The third has the same offset in
// a TIR's context and a TIS's.
constexpr Field kTimestampFormat{0x1a, 2}, kCqn{0x48, 24}, kTransportDomain{0x128, 24};

void make_ready(Hca& hca, Op modify, const Object& queue) {
  hca.commands.run(QueueMailbox(modify).set(kObjectNumber, queue.number).set(kQueueState, kQueueReady));
}

Object create_tir(Hca& hca, const Object& rq, uint32_t domain) {
  constexpr Field inline_rqn{0xe8, 24};
  make_ready(hca, Op::MODIFY_RQ, rq);
  return {hca.commands,
          QueueMailbox(Op::CREATE_TIR)
              .set_in(kQueueContext, {{inline_rqn, rq.number}, {kTransportDomain, domain}}),
          Op::DESTROY_TIR};
}

}  // namespace

bool SendSlots::take() {
  cq_.drain([this](const DecodedCqe& /*completion*/) {
    if (outstanding_ == 0) return cq_.fail_on_bad_cqe();
    --outstanding_;
  });
  if (outstanding_ == kSlots) return false;
  ++outstanding_;
  return true;
}

// A receive buffer holds the longest frame that the port can receive, since a longer one would stop the RQ.
EthernetQueues::EthernetQueues(Adapter& adapter, std::span<const wire::Mac> macs)
    : receiver(adapter, kFrameRq.entries, adapter.roce_port.max_frame_size(), adapter.hca, kFrameRq.entries,
               adapter.driver_uar, adapter.async_eq.eq),
      uar_(adapter.driver_uar),
      transport_domain_(adapter.hca.commands, Op::ALLOC_TRANSPORT_DOMAIN, Op::DEALLOC_TRANSPORT_DOMAIN),
      rq_memory_(adapter.dma, kFrameRq.size()),
      sq_memory_(adapter.dma, size_t{SendSlots::kBlocks} * BlockRing::kBlock),
      rq_db_record_(adapter.dma),
      sq_db_record_(adapter.dma),
      ring_(rq_memory_.data(), kFrameRq, 0, rq_db_record_.first()),
      rq_(create_rq(adapter)),
      tir_(create_tir(adapter.hca, rq_, transport_domain_.number)),
      steering_(adapter.hca, tir_.number, macs),
      slots_(adapter),
      tis_(adapter.hca.commands,
           Mailbox<0xc0>(Op::CREATE_TIS).set(kQueueContext + kTransportDomain, transport_domain_.number),
           Op::DESTROY_TIS),
      sq_(create_sq(adapter)),
      blocks_{sq_memory_.data(), SendSlots::kBlocks - 1, sq_.number} {
  make_ready(adapter.hca, Op::MODIFY_SQ, sq_);
  receiver.post_receives(ring_);
}

// `vsd` disables VLAN stripping.
Object EthernetQueues::create_rq(Adapter& adapter) {
  constexpr Field vsd{0x03, 1};
  QueueMailbox input(Op::CREATE_RQ);
  input.set_in(kQueueContext,
               {{vsd, 1}, {kTimestampFormat, adapter.hca.caps.rq_timestamp_formats}, {kCqn, receiver.cqn()}});
  set_wq(input, WqType::cyclic, kFrameRq, adapter.driver_pd, rq_db_record_);
  return {adapter.hca.commands, input, Op::DESTROY_RQ, rq_memory_.pages(kFrameRq.size())};
}

Object EthernetQueues::create_sq(Adapter& adapter) {
  constexpr Field flush_in_error_en{0x03, 1}, min_wqe_inline_mode{0x05, 3}, tis_lst_sz{0x100, 16},
      tis_num_0{0x168, 24}, uar_page{0x68, 24};
  QueueMailbox input(Op::CREATE_SQ);
  input.set_in(kQueueContext, {{flush_in_error_en, 1},
                               {min_wqe_inline_mode, adapter.roce_port.inline_mode()},
                               {kTimestampFormat, adapter.hca.caps.sq_timestamp_formats},
                               {kCqn, slots_.cqn()},
                               {tis_lst_sz, 1},
                               {tis_num_0, tis_.number}});
  set_wq(input, WqType::cyclic, {SendSlots::kBlocks, BlockRing::kBlock}, adapter.driver_pd, sq_db_record_);
  return {adapter.hca.commands, input.set(kWqContext + uar_page, uar_.number), Op::DESTROY_SQ,
          sq_memory_.pages(sq_memory_.size())};
}

// The Ethernet segment (struct mlx5_wqe_eth_seg) ends with the length of its inline bytes, and those follow.
// The frame is padded to Ethernet's minimum size.
void EthernetQueues::send(std::span<const uint8_t> frame) {
  constexpr size_t kInlineAt = sizeof(ControlSegment) + 14, kShortestFrame = 60;
  static_assert(kInlineAt + sizeof(wire::ControlFrame::bytes) + sizeof(VlanTag) <= SendSlots::kWqeSize);
  if (!slots_.take()) return;
  uint8_t* const wqe = blocks_.at(blocks_.head);
  const size_t length = std::max(frame.size(), kShortestFrame);
  std::fill_n(wqe, SendSlots::kWqeSize, 0);
  view<Be16>(wqe + kInlineAt - sizeof(Be16)) = static_cast<uint16_t>(length);
  std::ranges::copy(frame, wqe + kInlineAt);
  blocks_.finish_wqe(wqe + ((kInlineAt + length + 15) & ~size_t{15}), SendOpcode::send,
                     ControlSegment::kSignaled, 0);
  ring_send_doorbell(blocks_, sq_db_record_, uar_);
}

GsiQp::GsiQp(Adapter& adapter)
    : receiver(adapter, kMadRq.entries, PacketReceiver<HwCq>::kMaxDatagram, adapter.hca, kMadRq.entries,
               adapter.driver_uar, adapter.async_eq.eq),
      lkey_(adapter.driver_lkey),
      mads_(adapter.dma, SendSlots::kSlots * sizeof(cm::Mad)),
      slots_(adapter),
      qp_(adapter.make_hw_qp(adapter.driver_uar, {.type = kGsiQpType,
                                                  .pd = adapter.driver_pd,
                                                  .send_cq = slots_.cqn(),
                                                  .recv_cq = receiver.cqn(),
                                                  .send_wrs = SendSlots::kSlots,
                                                  .send_blocks = SendSlots::kBlocks,
                                                  .rq = kMadRq})) {
  qp_->modify({{.qp_state = IBV_QPS_INIT, .qkey = cm::kGsiQkey}, IBV_QP_PKEY_INDEX | IBV_QP_QKEY}, {});
  receiver.post_receives(qp_->rq);
  qp_->modify({{.qp_state = IBV_QPS_RTR}, 0}, {});
  qp_->modify({{.qp_state = IBV_QPS_RTS}, IBV_QP_SQ_PSN}, {});
}

bool GsiQp::send(const cm::Mad& mad, const AddressSegment& to) {
  if (!slots_.take()) return false;
  BlockRing& blocks = qp_->blocks;
  const size_t offset = (blocks.head & blocks.mask) / 2 * sizeof mad;
  view<cm::Mad>(mads_.data() + offset) = mad;
  uint8_t* const data = append(blocks.at(blocks.head) + sizeof(ControlSegment), to);
  blocks.finish_wqe(append(data, DataSegment{sizeof mad, lkey_, mads_.address() + offset}), SendOpcode::send,
                    ControlSegment::kSignaled, 0);
  qp_->ring_doorbell(blocks);
  return true;
}

}  // namespace rdmapmd::mlx5
