// The responder's execution of each kind of request, once its ICRC and its PSN have been checked.
#include "transport/responder.h"

#include "support/flush.h"

namespace rdmapmd::transport {

using wire::Nak;
using wire::Operation;
using wire::Syndrome;

namespace {

RDMAPMD_MAY_FAULT void store_word(uint64_t* word, uint64_t value) {
  __atomic_store_n(word, value, __ATOMIC_RELEASE);
}

// Executes a fetch-and-add or a compare-and-swap, and returns the original value.
RDMAPMD_MAY_FAULT uint64_t execute_atomic(uint64_t* word, bool adds, uint64_t compare, uint64_t swap_or_add) {
  if (adds) return __atomic_fetch_add(word, swap_or_add, __ATOMIC_SEQ_CST);
  return __sync_val_compare_and_swap(word, compare, swap_or_add);
}

}  // namespace

// `placed` says that the payload was already copied while its ICRC was checked.
[[gnu::flatten]] void Responder::execute(const wire::Packet& packet, bool placed) {
  on_expected_psn();
  if (packet.traits.has_xrceth && packet.srq() != srq_ && !select_srq(packet.srq())) [[unlikely]]
    return refuse_invalid(packet, Cause::unknown_srq);
  switch (packet.traits.operation) {
    case Operation::send: return on_send(packet, placed);
    case Operation::write: return on_write(packet);
    case Operation::read: return on_read(packet);
    case Operation::compare_swap:
    case Operation::fetch_add: return on_atomic(packet);
    case Operation::atomic_write: return on_atomic_write(packet);
    case Operation::flush: return on_flush(packet);
    default: return refuse_invalid(packet, Cause::bad_request);
  }
}

// An XRC target can change its SRQ only between messages.
[[gnu::noinline]] bool Responder::select_srq(uint32_t srq) {
  const auto found = message_ == Message::none ? domain_->find(srq) : std::nullopt;
  if (!found) return false;
  srq_ = srq;
  connection_.pd = found->pd;
  receives_ = &found->receives;
  cq_ = &found->cq;
  return true;
}

// Checks the opcode sequence (first, middle, last), and that the payload's length suits the packet's place.
bool Responder::is_valid_in_message(const wire::Packet& packet, Message message) const {
  if (message_ != (packet.traits.first ? Message::none : message)) return false;
  if (!packet.traits.last) return packet.size == connection_.mtu();
  return packet.size <= connection_.mtu() && (packet.size != 0 || packet.traits.first);
}

// Says what is_valid_in_message() has found wrong.
Cause Responder::fault_in_sequence(const wire::Packet& packet, Message message) const {
  return message_ == (packet.traits.first ? Message::none : message) ? Cause::bad_length : Cause::bad_request;
}

// The checks that every request with a response of its own must pass.
Cause Responder::fault_in_rd_atomic(bool is_well_formed, bool is_allowed) const {
  if (message_ != Message::none || !is_well_formed) return Cause::bad_request;
  if (!is_allowed) return Cause::qp_access;
  return resources_.has_room() ? Cause::none : Cause::too_many_reads;
}

void Responder::accept(const wire::Packet& packet) {
  expected_ += 1;
  unacknowledged_ = true;
  if (packet.bth().ack_requested() && connection_.reliable()) reply_ = Syndrome::ack();
  if (!packet.traits.last) return;
  message_ = Message::none;
  ++msn_;
}

// An unreliable QP may still hold the WQE of a message that it dropped, and then uses it again.
bool Responder::take_wqe() {
  if (wqe_ == nullptr) wqe_ = receives_->take();
  if (wqe_ == nullptr) on_receiver_not_ready();
  return wqe_ != nullptr;
}

void Responder::on_send(const wire::Packet& packet, bool placed) {
  if (!is_valid_in_message(packet, Message::send))
    return refuse_invalid(packet, fault_in_sequence(packet, Message::send));
  if (packet.traits.first) {
    if (!take_wqe()) return;
    message_ = Message::send;
    received_ = 0;
  }
  if (received_ + uint64_t{packet.size} > std::min(wqe_->capacity, config::kMaxMessageSize))
    return refuse({.nak = Nak::invalid_request,
                   .cause = Cause::receive_too_short,
                   .receive_status = IBV_WC_LOC_LEN_ERR},
                  Stat::rx_drop_too_long);
  if (packet.traits.first && packet.traits.last && receives_->exchange(*wqe_, packet, packet.payload))
    connection_.stats.add(Stat::rx_in_place);
  else if (!placed &&
           !connection_.keys.scatter(receives_->pd(), wqe_->sges(), received_, packet.payload, packet.size))
    return fault({.nak = Nak::remote_operation,
                  .cause = Cause::bad_receive_buffer,
                  .receive_status = IBV_WC_LOC_PROT_ERR});
  received_ += packet.size;
  if (packet.traits.invalidate && !invalidate(packet)) return;
  if (!packet.traits.last || complete(packet, IBV_WC_RECV) != nullptr) accept(packet);
}

// Invalidates the rkey in the packet's IETH, or fails the QP.
bool Responder::invalidate(const wire::Packet& packet) {
  if (connection_.keys.invalidate(connection_.pd, connection_.number, be32toh(packet.imm_or_rkey())))
    return true;
  fault({.nak = Nak::remote_access,
         .cause = Cause::cannot_invalidate,
         .receive_status = IBV_WC_LOC_ACCESS_ERR});
  return false;
}

// Returns null if the CQ has overrun. The message is then not acknowledged, so the requester learns of the
// loss.
ibv_wc* Responder::complete(const wire::Packet& packet, ibv_wc_opcode opcode) {
  ibv_wc* wc = receives_->complete(*std::exchange(wqe_, nullptr), *cq_, connection_.number, IBV_WC_SUCCESS,
                                   packet.bth().solicited());
  if (wc == nullptr) [[unlikely]] {
    fault({.nak = Nak::remote_operation, .cause = Cause::cq_overrun, .event = IBV_EVENT_QP_FATAL});
    return nullptr;
  }
  wc->opcode = opcode;
  wc->byte_len = received_;
  wc->src_qp = connection_.dest_qp_num;
  if (packet.traits.immediate) {
    wc->imm_data = packet.imm_or_rkey();
    wc->wc_flags |= IBV_WC_WITH_IMM;
  } else if (packet.traits.invalidate) {
    wc->invalidated_rkey = be32toh(packet.imm_or_rkey());
    wc->wc_flags |= IBV_WC_WITH_INV;
  }
  return wc;
}

// The rkey of a zero-length request is not checked.
[[gnu::flatten]] bool Responder::allows(const wire::Reth& reth, unsigned access) const {
  return reth.length == 0 || connection_.remote(reth.rkey, reth.address, reth.length, access) != nullptr;
}

// An RDMA write with immediate data consumes a receive WQE, whose CQE then reports the error in place of an
// asynchronous event.
[[gnu::noinline]] void Responder::refuse_write(const wire::Packet& packet) {
  if (packet.traits.immediate && connection_.reliable() && wqe_ == nullptr) wqe_ = receives_->take();
  Fault found = access_fault(packet, IBV_ACCESS_REMOTE_WRITE);
  if (wqe_ != nullptr)
    std::tie(found.receive_status, found.event) = std::pair(IBV_WC_LOC_ACCESS_ERR, std::nullopt);
  refuse(found);
}

void Responder::on_write(const wire::Packet& packet) {
  if (!is_valid_in_message(packet, Message::write))
    return refuse_invalid(packet, fault_in_sequence(packet, Message::write));
  if ((access_ & IBV_ACCESS_REMOTE_WRITE) == 0) return refuse_invalid(packet, Cause::qp_access);
  if (packet.traits.first) {
    reth_ = packet.extension<wire::Reth>();
    received_ = 0;
    if (reth_.length > config::kMaxMessageSize) return refuse_invalid(packet, Cause::bad_request);
  }
  const uint32_t left = reth_.length - received_;
  if (packet.traits.last ? packet.size != left : packet.size >= left)
    return refuse_invalid(packet, Cause::bad_length);

  // Each packet checks the whole rest of the message, so nothing is written if any of it is out of bounds.
  uint8_t* destination =
      connection_.remote(reth_.rkey, reth_.address + received_, left, IBV_ACCESS_REMOTE_WRITE);
  if (destination == nullptr && left != 0) return refuse_write(packet);
  if (packet.traits.immediate && !take_wqe()) return;
  if (left != 0 && !without_fault([&] { opaque(write_in_order)(destination, packet.payload, packet.size); }))
    return refuse_access(packet, IBV_ACCESS_REMOTE_WRITE);
  message_ = Message::write;
  received_ += packet.size;
  if (!packet.traits.immediate || complete(packet, IBV_WC_RECV_RDMA_WITH_IMM) != nullptr) accept(packet);
}

[[gnu::noinline]] void Responder::on_read(const wire::Packet& packet) {
  const auto& reth = packet.extension<wire::Reth>();
  if (const Cause cause = fault_in_rd_atomic(packet.size == 0 && reth.length <= config::kMaxMessageSize,
                                             (access_ & IBV_ACCESS_REMOTE_READ) != 0);
      cause != Cause::none)
    return refuse_invalid(packet, cause);
  if (!allows(reth, IBV_ACCESS_REMOTE_READ)) return refuse_access(packet, IBV_ACCESS_REMOTE_READ);
  const uint32_t packets = connection_.packets_for(reth.length);
  resources_.add_read(expected_, ++msn_, connection_.pd, reth, packets, packet.bth().span());
  expected_ += packets;
}

// Checks an atomic or an atomic write, and returns the word that it addresses, or null after a NAK.
uint64_t* Responder::atomic_target(const wire::Packet& packet, uint32_t key, uint64_t address,
                                   unsigned access, uint32_t size) {
  uint8_t* target = connection_.remote(key, address, sizeof(uint64_t), access);
  const bool aligned = (address | reinterpret_cast<uintptr_t>(target)) % sizeof(uint64_t) == 0;
  if (const Cause cause =
          aligned ? fault_in_rd_atomic(packet.size == size, (access_ & access) != 0) : Cause::misaligned;
      cause != Cause::none) {
    refuse_invalid(packet, cause);
    return nullptr;
  }
  if (target == nullptr) refuse_access(packet, access);
  return reinterpret_cast<uint64_t*>(target);
}

[[gnu::noinline]] void Responder::on_atomic_write(const wire::Packet& packet) {
  const auto& reth = packet.extension<wire::Reth>();
  uint64_t* target =
      atomic_target(packet, reth.rkey, reth.address, IBV_ACCESS_REMOTE_WRITE, sizeof(uint64_t));
  if (target == nullptr) return;
  uint64_t value = 0;
  std::memcpy(&value, packet.payload, sizeof value);
  if (!without_fault([=] { opaque(store_word)(target, value); }))
    return refuse_access(packet, IBV_ACCESS_REMOTE_WRITE);
  resources_.add_empty_response(expected_, ++msn_);
  expected_ += 1;
}

// The earlier writes have been executed, so a barrier makes them globally visible. No MR can be registered
// for persistence, so that placement type fails the rkey's check. Linux's Soft-RoCE has the same checks in
// check_qp_attr_access() and check_rkey() (rxe_resp.c).
[[gnu::noinline]] void Responder::on_flush(const wire::Packet& packet) {
  // Soft-RoCE's requester does not count a FLUSH against max_rd_atomic, so it may send more than there are
  // responder resources. A PSN sequence error NAK makes it send the FLUSH again.
  if (!resources_.has_room() && resources_.has_output()) return nak_sequence_error();
  const auto& [feth, reth] = packet.extension<wire::FlushRequest>();
  const unsigned access = flush_access(feth.placement_types());
  if (const Cause cause = fault_in_rd_atomic(
          packet.size == 0 && wire::Feth::is_valid(feth.placement_types(), feth.selectivity()),
          (feth.placement_types() & ~flush_types_) == 0);
      cause != Cause::none)
    return refuse_invalid(packet, cause);
  const bool allowed = feth.selectivity() == wire::Feth::kRegion
                           ? connection_.keys.allows_whole_region(connection_.pd, reth.rkey, access)
                           : connection_.remote(reth.rkey, reth.address, reth.length, access) != nullptr;
  if (!allowed) return refuse_access(packet, access);
  __sync_synchronize();
  resources_.add_empty_response(expected_, ++msn_);
  expected_ += 1;
}

[[gnu::noinline]] void Responder::on_atomic(const wire::Packet& packet) {
  const auto& request = packet.extension<wire::AtomicEth>();
  uint64_t* target = atomic_target(packet, request.rkey, request.address, IBV_ACCESS_REMOTE_ATOMIC, 0);
  if (target == nullptr) return;

  const bool adds = packet.traits.operation == Operation::fetch_add;
  uint64_t original = 0;
  if (!without_fault(
          [&] { original = opaque(execute_atomic)(target, adds, request.compare, request.swap_or_add); }))
    return refuse_access(packet, IBV_ACCESS_REMOTE_ATOMIC);
  resources_.add_atomic(expected_, ++msn_, original);
  expected_ += 1;
}

}  // namespace rdmapmd::transport
