// The responder's fast paths, for packets that arrive in order: single-packet sends and RDMA writes, and the
// middle packets of longer ones. As in TCP's header prediction, what the packets share is checked once. A
// packet that is in any way unusual is left unexecuted, and takes the general path.
#pragma once

#include "transport/responder.h"

namespace rdmapmd::transport {

inline const wire::Bth* const* Responder::execute_run(const wire::Run& run, const wire::Bth* const* from) {
  const wire::Packet& first = run.first;
  if ((first.size - 1) >> connection_.mtu_log2 != 0 || message_ != Message::none || wqe_ != nullptr ||
      nak_sent_ || faulted_ || has_out_of_order_)
    return from;
  const auto execute = [&, payload_at = first.payload - reinterpret_cast<const uint8_t*>(first.header),
                        end = run.end()](auto place) {
    const Be32 qp = (*from)->congestion_and_qp;
    const wire::Bth* const* next = from;
    do {
      const wire::Bth& bth = **next;
      if (bth.psn() != expected_ || (first.traits.has_xrceth && run.packet_at(next).srq() != srq_) ||
          !place(next, reinterpret_cast<const uint8_t*>(&bth) + payload_at)) [[unlikely]]
        break;
      expected_ += 1;
      ++msn_;
      unacknowledged_ = true;
      if (bth.ack_requested()) reply_ = wire::Syndrome::ack();
    } while (++next != end && (*next)->congestion_and_qp == qp);
    return next;
  };
  if (first.traits.operation == wire::Operation::send) [[likely]]
    return execute(
        [&](const auto* header, const uint8_t* payload) { return place_whole_send(run, header, payload); });
  if ((access_ & IBV_ACCESS_REMOTE_WRITE) == 0) return from;
  return execute([&](const auto* header, const uint8_t* payload) {
    return place_whole_write(run.packet_at(header).template extension<wire::Reth>(), payload, first.size);
  });
}

inline bool Responder::place_whole_send(const wire::Run& run, const wire::Bth* const* header,
                                        const uint8_t* payload) {
  ReceiveQueue& receives = *receives_;
  RecvWqe* wqe = receives.oldest();
  const uint32_t size = run.first.size;
  if (size == 0) __builtin_unreachable();
  if (wqe == nullptr || wqe->capacity < size || cq_->may_be_full()) return false;
  if (receives.can_exchange() && receives.exchange(*wqe, run.packet_at(header), payload)) {
    connection_.stats.add(Stat::rx_in_place);
  } else {
    uint8_t* to = connection_.keys.in_first_sge(receives.pd(), wqe->sges(), 0, size, IBV_ACCESS_LOCAL_WRITE);
    if (to == nullptr || !without_fault([&] { fallible_copy(to, payload, size); })) return false;
  }
  ibv_wc& wc = receives.complete_oldest(*cq_, (*header)->solicited());
  wc.byte_len = size;
  wc.qp_num = connection_.number;
  wc.src_qp = connection_.dest_qp_num;
  if (run.first.traits.immediate) [[unlikely]] {
    wc.imm_data = run.packet_at(header).imm_or_rkey();
    wc.wc_flags |= IBV_WC_WITH_IMM;
  }
  return true;
}

inline bool Responder::place_whole_write(const wire::Reth& reth, const uint8_t* payload, uint32_t size) {
  uint8_t* to = reth.length == size
                    ? connection_.remote(reth.rkey, reth.address, size, IBV_ACCESS_REMOTE_WRITE)
                    : nullptr;
  return to != nullptr && without_fault([&] { opaque(write_in_order)(to, payload, size); });
}

inline bool Responder::execute_middle(const wire::Packet& packet) {
  if (packet.bth().psn() != expected_ || nak_sent_ || faulted_ || has_out_of_order_) return false;
  if (!(packet.traits.operation == wire::Operation::send ? place_middle_send(packet)
                                                         : place_middle_write(packet)))
    return false;
  received_ += packet.size;
  accept(packet);
  return true;
}

// destination_in_wqe() says why the ICRC may be checked during the copy.
inline bool Responder::place_middle_send(const wire::Packet& packet) {
  if (message_ != Message::send || received_ + packet.size > config::kMaxMessageSize) return false;
  uint8_t* to = connection_.keys.in_first_sge(receives_->pd(), wqe_->sges(), received_, packet.size,
                                              IBV_ACCESS_LOCAL_WRITE);
  return to != nullptr && packet.try_copy_intact(to);
}

inline bool Responder::place_middle_write(const wire::Packet& packet) {
  const uint32_t left = reth_.length - received_;
  if (message_ != Message::write || (access_ & IBV_ACCESS_REMOTE_WRITE) == 0 || packet.size >= left)
    return false;
  uint8_t* to = connection_.remote(reth_.rkey, reth_.address + received_, left, IBV_ACCESS_REMOTE_WRITE);
  return to != nullptr && packet.icrc_ok() &&
         without_fault([&] { opaque(write_in_order)(to, packet.payload, packet.size); });
}

}  // namespace rdmapmd::transport
