#include "common/mellanox/hcr/mlx_qp.h"

namespace rdmapmd::mellanox {
namespace {

constexpr uint32_t kSendDepth = 240, kSendSlots = 256, kSendSize = 512, kMaxWqeSize = 256;

HcrCq::Attr cq_attr(const HcrAdapter& adapter) {
  return {adapter.driver_uar(), adapter.async_eq.eqn(), adapter.async_eq.eqn(), adapter.port->is_infiniband};
}

}  // namespace

MlxQp::MlxQp(HcrAdapter& adapter, const Attr& attr)
    : lkey_(adapter.driver_lkey),
      tx_buffers_(adapter.dma, size_t{kSendSlots} * kSendSize),
      send_cq_(adapter.hca, kSendSlots - 1, cq_attr(adapter)),
      receiver_(adapter, attr.receives, attr.receive_size, adapter.hca, attr.receives, cq_attr(adapter)),
      qp_(make_qp(adapter, attr)) {
  qp_->sq.capacity = std::min(qp_->sq.capacity, send_cq_.capacity());
  attr.transition(*qp_, IBV_QPS_INIT);
  receiver_.post_receives(qp_->rq);
  attr.transition(*qp_, IBV_QPS_RTR);
  attr.transition(*qp_, IBV_QPS_RTS);
}

std::unique_ptr<HcrQp> MlxQp::make_qp(HcrAdapter& adapter, const Attr& attr) const {
  const auto index = attr.special ? nullptr : std::make_shared<ResourceId>(adapter.hca.qps);
  return adapter.make_hw_qp({.index = index,
                             .number = attr.special
                                           ? adapter.hca.special_qp(*attr.special, adapter.port->number)
                                           : static_cast<uint32_t>(index->start()),
                             .type = kMlxQpType,
                             .pd = adapter.driver_pd,
                             .uar = adapter.driver_uar(),
                             .send_cq = send_cq_.number(),
                             .recv_cq = receiver_.cqn(),
                             .sq = sq_size_for(adapter.hca.caps, kSendDepth, kMaxWqeSize),
                             .rq = rq_size_for(adapter.hca.caps, attr.receives, 1)});
}

void MlxQp::send(HcrQp::MlxPacket packet, std::span<const uint8_t> payload) {
  SendRing& ring = qp_->sq;
  send_cq_.drain([&](const DecodedCqe& completion) {
    if (!ring.complete(qp_->send_wqe_index(completion.wqe_id))) send_cq_.fail_on_bad_cqe();
  });
  if (ring.free_wqes() == 0) return;
  size_t offset = size_t{ring.slot(ring.head)} * kSendSize;
  const auto copy = [&](std::span<const uint8_t> bytes) {
    std::ranges::copy(bytes, tx_buffers_.data() + offset);
    return ibv_sge{tx_buffers_.address() + std::exchange(offset, offset + bytes.size()),
                   static_cast<uint32_t>(bytes.size()), lkey_};
  };
  packet.payload = copy(payload);
  packet.headers_sge = copy(packet.headers);
  qp_->send(packet);
}

}  // namespace rdmapmd::mellanox
