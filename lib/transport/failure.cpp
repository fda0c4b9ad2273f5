// Finds the cause of a QP's failure. None of this is on the fast path.
#include "transport/queue_pair.h"
#include "transport/regions.h"

namespace rdmapmd::transport {
namespace {

using wire::Operation;

// Indexed by WqeOpcode.
constexpr std::array kOperations{Operation::send,
                                 Operation::write,
                                 Operation::read,
                                 Operation::compare_swap,
                                 Operation::fetch_add,
                                 Operation::atomic_write,
                                 Operation::flush,
                                 Operation::unsupported_request,
                                 Operation::unsupported_request};

}  // namespace

Cause RegionTable::explain(PdId pd, bool is_remote, uint32_t key, uint64_t iova, uint64_t length,
                           unsigned access) const {
  const Entry& entry = entries_[slot_of(key)];
  const uint64_t state = entry.key;
  const bool is_window = is_remote && state == (kBoundWindow | key);
  if (state != (kRegion | key) && state != (kPartlyRevokedRegion | key) && !is_window)
    return Cause::unknown_key;
  if (entry.region.pd != pd) return Cause::wrong_pd;
  if ((entry.region.access & access) != access) return Cause::no_access_right;
  const uint64_t offset = iova - entry.region.iova;
  if (offset > entry.region.length || length > entry.region.length - offset) return Cause::out_of_bounds;
  return is_window && entry.type == IBV_MW_TYPE_2 ? Cause::wrong_pd : Cause::unmapped;
}

const ibv_sge& KeyTable::first_bad_sge(PdId pd, const ibv_sge* sges, uint64_t length, unsigned access) const {
  for (const ibv_sge* sge = sges; length != 0; length -= std::min<uint64_t>(length, sge++->length))
    if (sge->length != 0 && translate(pd, sge->lkey, sge->addr, sge->length, access) == nullptr) return *sge;
  return *sges;
}

const ibv_sge& Requester::first_bad_sge(SendWqe& wqe) const {
  return connection_.keys.first_bad_sge(connection_.pd, wqe.body<ibv_sge>(), wqe.length, wqe.local_access());
}

void Requester::fail_on_lkey() {
  SendWqe& wqe = queue_[queue_.head()];
  const ibv_sge& sge = first_bad_sge(wqe);
  fail(IBV_WC_LOC_PROT_ERR,
       connection_.keys.explain(connection_.pd, false, sge.lkey, sge.addr, sge.length, wqe.local_access()));
}

// If a stale response is a CauseAck, saves its cause for the NAK that follows and returns true.
bool Requester::take_cause_ack(const wire::Packet& packet) {
  const Cause cause = CauseAck::cause_in(packet.bth().psn(), window_.oldest());
  if (packet.traits.operation != Operation::acknowledge || cause == Cause::none) return false;
  connection_.vendor_err = static_cast<uint8_t>(cause);
  return true;
}

// An rdmapmd responder sends a CauseAck before its NAK, except for an unknown rkey. So a peer that guesses
// rkeys learns no more than it would from any other adapter.
void Requester::fail_on_nak(wire::Syndrome syndrome) {
  using enum wire::Nak;
  const wire::Nak nak = syndrome.cause();
  if (syndrome.kind() != wire::Syndrome::Kind::nak || nak > remote_operation)
    return fail(IBV_WC_BAD_RESP_ERR, Cause::bad_response);
  const auto named = static_cast<Cause>(connection_.vendor_err);
  fail(nak == invalid_request ? IBV_WC_REM_INV_REQ_ERR
       : nak == remote_access ? IBV_WC_REM_ACCESS_ERR
                              : IBV_WC_REM_OP_ERR,
       named != Cause::none   ? named
       : nak == remote_access ? Cause::unknown_key
                              : Cause::unexplained,
       kFoundByPeer);
}

// `cause` is what the link knows, if anything.
void Requester::fail_on_retries(Cause cause) {
  if (cause == Cause::none)
    cause = !heard_peer_        ? Cause::no_answer
            : oldest_is_large() ? Cause::large_packets_lost
                                : Cause::packets_lost;
  fail(IBV_WC_RETRY_EXC_ERR, cause);
}

// Completes the oldest WQE with an error.
void Requester::fail(ibv_wc_status status, Cause cause, uint8_t flags) {
  connection_.vendor_err = static_cast<uint8_t>(cause) | flags;
  queue_.complete(status, connection_);
  failed_ = stalled_ = true;
}

// The WQE that has just completed is intact, because it keeps its slot until its CQE is polled.
QpFailure Requester::failure() const {
  if (overran_cq_) return {static_cast<uint8_t>(Cause::cq_overrun)};
  SendWqe& wqe = queue_[queue_.head() - 1];
  QpFailure found{.vendor_err = connection_.vendor_err,
                  .side = QpFailure::Side::requester,
                  .operation = kOperations[static_cast<size_t>(wqe.opcode)],
                  .psn = window_.oldest(),
                  .wr_id = wqe.wr_id,
                  .length = wqe.length};
  const auto name = [&found](QpFailure::Key type, uint32_t key, uint64_t address, uint32_t length) {
    std::tie(found.key_type, found.key, found.address, found.length) = std::tuple(type, key, address, length);
  };
  if (found.vendor_err <= static_cast<uint8_t>(Cause::unmapped)) {
    const ibv_sge& sge = first_bad_sge(wqe);
    name(QpFailure::Key::lkey, sge.lkey, sge.addr, sge.length);
  } else if (wqe.opcode == WqeOpcode::flush) {
    const wire::Reth& reth = wqe.body<wire::FlushRequest>()->reth;
    name(QpFailure::Key::rkey, reth.rkey, reth.address, reth.length);
  } else if (wqe.opcode != WqeOpcode::send && !wqe.is_local()) {
    name(QpFailure::Key::rkey, wqe.rkey, wqe.remote_address, wqe.length);
  }
  return found;
}

// Saves the rkey and range of a refused request in `reth_`. For a later packet of a write, `reth_` already
// has the first packet's RETH.
void Responder::note_range(const wire::Packet& packet) {
  switch (packet.traits.operation) {
    case Operation::write:
    case Operation::read:
    case Operation::atomic_write:
      if (packet.traits.first) reth_ = packet.extension<wire::Reth>();
      return;
    case Operation::compare_swap:
    case Operation::fetch_add: {
      const auto& request = packet.extension<wire::AtomicEth>();
      reth_ = {request.address, request.rkey, sizeof(uint64_t)};
      return;
    }
    case Operation::flush: reth_ = packet.extension<wire::FlushRequest>().reth; return;
    default: reth_ = {};
  }
}

[[gnu::noinline]] void Responder::refuse_invalid(const wire::Packet& packet, Cause cause) {
  note_range(packet);
  refuse({wire::Nak::invalid_request, cause, packet.traits.operation, IBV_WC_WR_FLUSH_ERR,
          IBV_EVENT_QP_REQ_ERR});
}

Responder::Fault Responder::access_fault(const wire::Packet& packet, unsigned access) {
  note_range(packet);
  return {wire::Nak::remote_access,
          connection_.keys.explain(connection_.pd, true, reth_.rkey, reth_.address, reth_.length, access),
          packet.traits.operation, IBV_WC_WR_FLUSH_ERR, IBV_EVENT_QP_ACCESS_ERR};
}

[[gnu::noinline]] void Responder::refuse_access(const wire::Packet& packet, unsigned access) {
  refuse(access_fault(packet, access));
}

QpFailure Responder::failure() const {
  QpFailure found{
      .vendor_err = static_cast<uint8_t>(fault_.cause),
      .side = QpFailure::Side::responder,
      .operation = fault_.operation,
      .psn = expected_,
      .key_type = reth_.rkey != 0 || reth_.length != 0 ? QpFailure::Key::rkey : QpFailure::Key::none,
      .key = reth_.rkey,
      .length = reth_.length,
      .address = reth_.address};
  if (fault_.operation != Operation::send) return found;
  found.key_type = QpFailure::Key::none;
  if (wqe_ == nullptr || wqe_->capacity == 0) return found;
  if (fault_.cause != Cause::receive_too_short && fault_.cause != Cause::bad_receive_buffer) return found;
  const ibv_sge& sge =
      connection_.keys.first_bad_sge(receives_->pd(), wqe_->sges(), wqe_->capacity, IBV_ACCESS_LOCAL_WRITE);
  std::tie(found.key_type, found.key, found.address, found.length) =
      std::tuple(QpFailure::Key::lkey, sge.lkey, sge.addr, sge.length);
  return found;
}

// The WQEs that are flushed afterwards have the same vendor_err.
void QueuePair::report(const QpFailure& failure) {
  connection_.vendor_err = failure.vendor_err;
  listener_.on_qp_failure(failure);
}

}  // namespace rdmapmd::transport
