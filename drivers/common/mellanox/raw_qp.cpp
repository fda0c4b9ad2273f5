#include "common/mellanox/raw_qp.h"

namespace rdmapmd::mellanox {
namespace {

constexpr uint32_t kSendDepth = 240, kSendSlots = 256, kSendSize = 512, kLongestRequest = 256;

CompletionRing::Ties own_ties(const Adapter& adapter) {
  return {adapter.own_uar(), adapter.router.eq(), adapter.router.eq(), adapter.port->is_infiniband};
}

}  // namespace

RawQp::RawQp(Adapter& adapter, const Terms& terms)
    : key_(adapter.own_key.value()),
      receive_size_(terms.receive_size),
      outgoing_(adapter.hca.dma, size_t{kSendSlots} * kSendSize),
      incoming_(adapter.hca.dma, size_t{terms.receives} * receive_size_),
      sent_(adapter.hca, kSendSlots - 1, own_ties(adapter)),
      received_(adapter.hca, terms.receives, own_ties(adapter)),
      subscription_(adapter.router, {EventRouter::Kind::cq, received_.number()}, adapter.inboxes.front(),
                    *this),
      own_number_(terms.special ? nullptr : std::make_unique<Number>(adapter.hca.qps)),
      qp_(adapter.make_queue_pair(
          {.number = terms.special ? adapter.hca.special_qp(*terms.special, adapter.port->number)
                                   : static_cast<uint32_t>(own_number_->start()),
           .type = kRawQp,
           .pd = adapter.hca.own_pd(),
           .uar = adapter.own_uar(),
           .send_cq = sent_.number(),
           .receive_cq = received_.number(),
           .send = send_shape(adapter.hca.can, kSendDepth, kLongestRequest),
           .receive = receive_shape(adapter.hca.can, terms.receives, 1)})) {
  qp_->sends.capacity = std::min(qp_->sends.capacity, sent_.capacity());
  terms.move(*qp_, IBV_QPS_INIT);
  post_receives();
  terms.move(*qp_, IBV_QPS_RTR);
  terms.move(*qp_, IBV_QPS_RTS);
}

void RawQp::post_receives() {
  for (ReceiveRing& ring = qp_->receives; ring.waiting() < ring.shape.entries;) {
    const uint64_t slot = ring.head % ring.shape.entries;
    ibv_sge buffer{incoming_.address() + slot * receive_size_, receive_size_, key_};
    ring.post({.wr_id = slot, .sg_list = &buffer, .num_sge = 1});
  }
  qp_->publish_receives();
}

void RawQp::receive(const std::function<void(std::span<const uint8_t>, const ibv_wc&)>& take) {
  received_.drain([&](const Completion& completion) {
    const ibv_wc& wc = completion.wc;
    if (qp_->receives.waiting() == 0 || wc.byte_len > receive_size_) return received_.distrust();
    const uint64_t slot = qp_->receives.complete();
    if (wc.status == IBV_WC_SUCCESS)
      try_quietly([&] { take({incoming_.data() + slot * receive_size_, wc.byte_len}, wc); });
  });
  seen_.store(received_.consumed(), std::memory_order_relaxed);
  // Only now, when the completions have made room for those of these receives.
  post_receives();
}

void RawQp::send(QueuePair::Frame frame, std::span<const uint8_t> payload) {
  SendRing& ring = qp_->sends;
  sent_.drain([&](const Completion& completion) {
    if (!ring.complete(qp_->send_at(completion.place))) sent_.distrust();
  });
  if (ring.room() == 0) return;
  size_t offset = size_t{ring.slot(ring.head)} * kSendSize;
  const auto copy = [&](std::span<const uint8_t> bytes) {
    std::ranges::copy(bytes, outgoing_.data() + offset);
    return ibv_sge{outgoing_.address() + std::exchange(offset, offset + bytes.size()),
                   static_cast<uint32_t>(bytes.size()), key_};
  };
  frame.payload = copy(payload);
  frame.copy_of_headers = copy(frame.headers);
  qp_->send(frame);
}

}  // namespace rdmapmd::mellanox
