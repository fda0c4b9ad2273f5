#include "common/mellanox/mlx_qp.h"

namespace rdmapmd::mellanox {
namespace {

constexpr uint32_t kSendDepth = 240, kSendSlots = 256, kSendSize = 512, kMaxWqeSize = 256;

HwCq::Attr cq_attr(const Adapter& adapter) {
  return {adapter.driver_uar(), adapter.async_eq.eqn(), adapter.async_eq.eqn(), adapter.port->is_infiniband};
}

}  // namespace

MlxQp::MlxQp(Adapter& adapter, const Attr& attr)
    : lkey_(adapter.driver_mpt.key()),
      receive_size_(attr.receive_size),
      tx_buffers_(adapter.hca.dma, size_t{kSendSlots} * kSendSize),
      rx_buffers_(adapter.hca.dma, size_t{attr.receives} * receive_size_),
      send_cq_(adapter.hca, kSendSlots - 1, cq_attr(adapter)),
      recv_cq_(adapter.hca, attr.receives, cq_attr(adapter)),
      subscription_(adapter.async_eq, {EventRouter::Kind::cq, recv_cq_.number()},
                    adapter.event_queues.front(), *this),
      qpn_(attr.special ? nullptr : std::make_unique<ResourceId>(adapter.hca.qps)),
      qp_(adapter.make_hw_qp({.number = attr.special
                                            ? adapter.hca.special_qp(*attr.special, adapter.port->number)
                                            : static_cast<uint32_t>(qpn_->start()),
                              .type = kMlxQpType,
                              .pd = adapter.hca.driver_pd(),
                              .uar = adapter.driver_uar(),
                              .send_cq = send_cq_.number(),
                              .recv_cq = recv_cq_.number(),
                              .sq = sq_size_for(adapter.hca.caps, kSendDepth, kMaxWqeSize),
                              .rq = rq_size_for(adapter.hca.caps, attr.receives, 1)})) {
  qp_->sq.capacity = std::min(qp_->sq.capacity, send_cq_.capacity());
  attr.transition(*qp_, IBV_QPS_INIT);
  post_receives();
  attr.transition(*qp_, IBV_QPS_RTR);
  attr.transition(*qp_, IBV_QPS_RTS);
}

void MlxQp::post_receives() {
  for (ReceiveRing& ring = qp_->rq; ring.outstanding() < ring.wq_size.entries;) {
    const uint64_t slot = ring.head % ring.wq_size.entries;
    ibv_sge buffer{rx_buffers_.address() + slot * receive_size_, receive_size_, lkey_};
    ring.post({.wr_id = slot, .sg_list = &buffer, .num_sge = 1});
  }
  qp_->update_rq_db();
}

void MlxQp::receive(const std::function<void(std::span<const uint8_t>, const ibv_wc&)>& handle) {
  recv_cq_.drain([&](const DecodedCqe& completion) {
    const ibv_wc& wc = completion.wc;
    if (qp_->rq.outstanding() == 0 || wc.byte_len > receive_size_) return recv_cq_.fail_on_bad_cqe();
    const uint64_t slot = qp_->rq.complete();
    if (wc.status == IBV_WC_SUCCESS)
      try_quietly([&] { handle({rx_buffers_.data() + slot * receive_size_, wc.byte_len}, wc); });
  });
  polled_to_.store(recv_cq_.consumer_index(), std::memory_order_relaxed);
  // The buffers are posted again only now, when the CQ has room for their CQEs.
  post_receives();
}

void MlxQp::send(HwQp::MlxPacket packet, std::span<const uint8_t> payload) {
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
