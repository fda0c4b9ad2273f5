#include "mlx5/group.h"

#include "mlx5/cq.h"

namespace rdmapmd::mlx5 {
namespace {

// An armed CQ raises one event, so the EQ needs one entry for each CQ. The device allows no more CQs than
// QPs.
struct GroupEq final : CompEq {
  GroupEq(Adapter& adapter, uint32_t vector)
      : uar(adapter.hca), eq(adapter.hca, uar, adapter.limits.qps, vector, 0) {}

  [[nodiscard]] bool has_eqe() const override { return eq.has_eqe(); }
  void drain(const std::function<void(uint32_t, EqeType)>& handle) override {
    eq.drain([&](const Eqe& eqe) { handle(eqe.number(), eqe.type); });
  }
  void arm() override { eq.arm(); }

  const Uar uar;
  Eq eq;
};

}  // namespace

Group::Group(mellanox::Device& owner, uint32_t slot)
    : mellanox::Group(owner, slot, std::make_unique<GroupEq>(static_cast<Adapter&>(*owner.adapter), slot)),
      mlx5_adapter_(static_cast<Adapter&>(adapter)) {}

Made<rdmapmd::Cq> Group::create_cq(rdmapmd_cq_init& init) {
  const auto& own = static_cast<GroupEq&>(comp_eq());
  return std::make_unique<Cq>(*this, init,
                              std::make_unique<HwCq>(mlx5_adapter_.hca, init.entries, own.uar, own.eq));
}

// The ring has room for `max_send_wr` of the largest WQEs, so a post needs to count only WRs.
void Group::size_send_queue(ibv_qp_cap& cap, HwQp::Attr& attr) const {
  const Capabilities& caps = mlx5_adapter_.hca.caps;
  attr.max_wqe_size = SendQueue::wqe_size_for(attr.type, cap, caps.windows);
  const uint32_t blocks_per_wqe = attr.max_wqe_size / BlockRing::kBlock;
  attr.send_blocks = std::bit_ceil(std::max(cap.max_send_wr, 1U) * blocks_per_wqe);
  if (attr.send_blocks > caps.max_qp_entries)
    throw Failure(EINVAL, "max_send_wr is {}, and the card takes {} with that many SGEs or inline bytes",
                  cap.max_send_wr, caps.max_qp_entries / blocks_per_wqe);
  const uint32_t room = attr.max_wqe_size - SendQueue::headers_size(attr.type);
  attr.send_wrs = cap.max_send_wr =
      std::min(attr.send_blocks / blocks_per_wqe, static_cast<uint32_t>(device.info.attr.max_qp_wr));
  cap.max_send_sge = std::min(room / 16, static_cast<uint32_t>(device.info.attr.max_sge));
  cap.max_inline_data = std::min(room - uint32_t{sizeof(Be32)}, device.info.max_inline_data);
}

// The SQ follows the RQ in the QP's buffer, so the RQ's size must be a multiple of a WQEBB.
WqSize Group::size_receive_queue(ibv_qp_cap& cap) const {
  const uint32_t stride = 16 * std::bit_ceil(cap.max_recv_sge);
  const WqSize size{std::max(std::bit_ceil(cap.max_recv_wr), BlockRing::kBlock / stride), stride};
  cap.max_recv_wr = std::min(size.entries, static_cast<uint32_t>(device.info.attr.max_qp_wr));
  cap.max_recv_sge = std::min(stride / 16, static_cast<uint32_t>(device.info.attr.max_sge));
  return size;
}

std::unique_ptr<mellanox::HwQp> Group::make_hw_qp(rdmapmd_qp_init& init) {
  HwQp::Attr attr{.type = init.type,
                  .pd = mellanox::Pd::number_of(init.pd),
                  .send_cq = static_cast<Cq*>(init.send_cq)->hw->number(),
                  .recv_cq = static_cast<Cq*>(init.recv_cq)->hw->number(),
                  .uses_srq = init.srq != nullptr};
  size_send_queue(init.cap, attr);
  if (attr.uses_srq)
    attr.srq = static_cast<mellanox::Srq*>(init.srq)->number();
  else if (init.type != IBV_QPT_XRC_SEND)
    attr.rq = size_receive_queue(init.cap);
  return mlx5_adapter_.make_hw_qp(static_cast<GroupEq&>(comp_eq()).uar, attr);
}

std::unique_ptr<mellanox::HwSrq> Group::make_hw_srq(const HwSrq::Attr& attr) {
  return std::make_unique<HwSrq>(mlx5_adapter_.hca, attr);
}

std::unique_ptr<mellanox::SendQueue> Group::make_send_queue(mellanox::HwQp& qp, const rdmapmd_qp_init& init) {
  return std::make_unique<SendQueue>(*this, static_cast<HwQp&>(qp), init);
}

}  // namespace rdmapmd::mlx5
