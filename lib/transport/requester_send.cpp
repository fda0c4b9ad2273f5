// The requester's send side on RC and XRC: WQEs become request packets.
#include "transport/requester.h"

namespace rdmapmd::transport {

using wire::Opcode;

void Requester::start(wire::Psn first) {
  window_.start(first);
  failed_ = stalled_ = paused_ = false;
  connection_.vendor_err = 0;
}

// The SQ has drained only when every packet is acknowledged. So an ACK probe is sent at once, without waiting
// for its timer.
void Requester::pause(bool paused) {
  paused_ = paused;
  stalled_ = false;
  if (paused && connection_.reliable()) timer_.set_probe_due(true);
}

void Requester::configure(const ibv_qp_attr& attributes) {
  max_rd_atomic_ = attributes.max_rd_atomic;
  max_rnr_retries_ = attributes.rnr_retry;
  timer_.configure(attributes);
}

[[gnu::flatten]] void Requester::fill(Batch& batch, Time now) {
  if (repair_due_) [[unlikely]]
    repair(batch, now);
  send_whole_messages(batch, now);
  while (has_wqe_to_send() && !batch.full()) send_next(batch, now);
  if (timer_.probe_due() && !batch.full()) send_probe(batch, now);
}

// This takes a run of plain sends and writes of one packet each. The window and the timer are checked and
// updated once for all. It stops at any other WQE, which send_next() then takes.
template <bool kXrc>
bool Requester::send_whole_messages(Batch& batch, Time now) {
  static_assert(DirectPath::kMedium > 4096, "a send of one packet is never a direct transfer");
  if (stalled_ || has_recovery_ || paused_ || timer_.mode() == TimerMode::rnr) return false;
  const uint32_t waiting = queue_.tail() - next_wqe_, room = window_.fast_path_room();
  // When many QPs are active, each usually has one WQE to send. With a constant count, the inlined copy has
  // no loop.
  if (waiting == 1 && room != 0 && !batch.full()) return send_whole_messages<kXrc>(1, batch, now);
  return send_whole_messages<kXrc>(std::min(std::min(waiting, room), batch.room()), batch, now);
}

template <bool kXrc>
[[gnu::always_inline]] inline bool Requester::send_whole_messages(uint32_t most, Batch& batch, Time now) {
  const Connection& connection = connection_;
  const uint32_t first = next_wqe_, end = first + most;
  uint32_t index = first, through_ack_request = 0;
  for (; index != end; ++index) {
    SendWqe& wqe = queue_[index];
    if (kXrc && queue_.srq_of(index) != srq_) break;
    const uint32_t length = wqe.length;
    const bool writes = wqe.opcode != WqeOpcode::send;
    if ((writes && (wqe.opcode != WqeOpcode::write || connection.is_direct)) ||
        (length - 1) >> connection.mtu_log2 != 0 || wqe.has(IBV_SEND_FENCE | IBV_SEND_SOLICITED) ||
        wqe.imm_or_inv != wire::ImmOrInv::none) [[unlikely]]
      break;
    if (length == 0) __builtin_unreachable();
    const uint8_t* payload = wqe.has(IBV_SEND_INLINE) ? wqe.body<uint8_t>()
                                                      : connection.keys.in_first_sge(
                                                            connection.pd, wqe.body<ibv_sge>(), 0, length, 0);
    if (payload == nullptr) [[unlikely]]
      break;
    const bool ack_request = wqe.has(IBV_SEND_SIGNALED) || window_.is_ack_interval_due(wqe.first_psn);
    if (ack_request) through_ack_request = index + 1 - first;
    wire::TxPacket& packet = batch.add(connection, {.opcode = writes ? Opcode::write_only : Opcode::send_only,
                                                    .psn = wqe.first_psn,
                                                    .payload = payload,
                                                    .payload_size = length,
                                                    .ack_requested = ack_request});
    if constexpr (kXrc) packet.append(wire::Xrceth{srq_});
    if (writes) packet.append(wire::Reth{wqe.remote_address, wqe.rkey, length});
  }
  if (index == first) return false;
  next_wqe_ = index;
  window_.on_sent_new(index - first, through_ack_request);
  if (through_ack_request != 0 && connection.shared->exceeds_cache()) queue_.prefetch(first - queue_.head());
  restart_timer(through_ack_request != 0, now);
  return index == queue_.tail() && !timer_.probe_due();
}

template bool Requester::send_whole_messages<false>(Batch& batch, Time now);

// The responses of two poll groups at the target can overtake each other, and an ACK that overtook a read
// response would cost a retry. So a WQE for another group's SRQ is fenced behind the reads and atomics.
[[gnu::flatten]] BackPressure* Requester::fill_xrc(Batch& batch, Time now) {
  BackPressure* blocked_by = nullptr;
  if (repair_due_) [[unlikely]]
    repair(batch, now);
  for (bool first = true; has_wqe_to_send() && !batch.full(); first = false) {
    if (const uint32_t srq = queue_.srq_of(next_wqe_);
        (first || srq != srq_) && !queue_[next_wqe_].is_local()) {
      stalled_ = rd_atomics_ != 0 && (srq ^ srq_) >> config::kQpBlockBits != 0;
      if (stalled_ || (blocked_by = queue_.back_pressure_to(*connection_.route, srq, now)) != nullptr) break;
      srq_ = srq;
    }
    const uint32_t before = next_wqe_;
    send_whole_messages<true>(batch, now);
    if (next_wqe_ == before) send_next(batch, now);
  }
  if (timer_.probe_due() && !batch.full()) send_probe(batch, now);
  return blocked_by;
}

// The fast path between the first and the last packet of a send or a write. The window and the timer are
// checked and updated once for all the packets that may be sent now. Returns false if it has sent none.
bool Requester::send_middle_packets(SendWqe& wqe, Batch& batch, Time now) {
  const uint32_t first = window_.next() - wqe.first_psn;
  if (first == 0 || !wqe.is_send_or_write() || wqe.has(IBV_SEND_INLINE) || connection_.is_direct)
    return false;
  const uint32_t mtu = connection_.mtu();
  const uint32_t most = std::min({packets_of(wqe) - 1 - first, window_.fast_path_room(), batch.room()});
  uint32_t count = 0, through_ack_request = 0;
  for (; count != most; ++count) {
    const uint8_t* payload =
        connection_.keys.in_first_sge(connection_.pd, wqe.body<ibv_sge>(), (first + count) * mtu, mtu, 0);
    if (payload == nullptr) break;
    const wire::Psn psn = window_.next() + count;
    const bool ack_request = SendWindow::ends_ack_interval(psn);
    if (ack_request) through_ack_request = count + 1;
    add(batch, {.opcode = wqe.opcode == WqeOpcode::write ? Opcode::write_middle : Opcode::send_middle,
                .psn = psn,
                .payload = payload,
                .payload_size = mtu,
                .ack_requested = ack_request});
  }
  if (count == 0) return false;
  window_.on_sent_new(count, through_ack_request);
  restart_timer(through_ack_request != 0, now);
  return true;
}

void Requester::send_next(Batch& batch, Time now) {
  if (has_recovery_) [[unlikely]]
    return send_next_in_recovery(batch, now);
  SendWqe& wqe = queue_[next_wqe_];
  if (!may_send(wqe)) [[unlikely]]
    stalled_ = true;
  else if (!send_middle_packets(wqe, batch, now) && !send(wqe, batch, now)) [[unlikely]]
    on_protection_error();
}

// Sends the WQE's next packet, or returns false on a bad lkey. A single-packet message has a call of its own,
// so that its inlined copy of send_data() has a constant offset.
bool Requester::send(SendWqe& wqe, Batch& batch, Time now) {
  if (connection_.is_direct && (wqe.opcode != WqeOpcode::send || wqe.length >= DirectPath::kMedium) &&
      send_directly(wqe, batch, now))
    return true;
  if (!wqe.is_send_or_write()) [[unlikely]] {
    if (wqe.is_rd_atomic()) return send_rd_atomic(wqe, UINT32_MAX, batch, now);
    execute_local(wqe);
    return true;
  }
  if (wqe.length <= connection_.mtu()) [[likely]]
    return send_data(wqe, 0, wqe.length, batch, now);
  const uint32_t offset = offset_in(wqe);
  return send_data(wqe, offset, std::min(connection_.mtu(), wqe.length - offset), batch, now);
}

bool Requester::may_send(const SendWqe& wqe) const {
  if (window_.is_full() || timer_.mode() == TimerMode::rnr) return false;
  if (paused_ && wqe.first_psn == window_.first_unsent()) return false;
  if (wqe.has(IBV_SEND_FENCE) && rd_atomics_ != 0 && window_.next() == wqe.first_psn) return false;
  return !wqe.is_rd_atomic() || may_request(wqe);
}

// With selective retransmission, a request's span keeps its responses within the window.
bool Requester::may_request(const SendWqe& wqe) const {
  if (rd_atomics_ >= max_rd_atomic_) return false;
  const uint32_t packets = rest_of_request(wqe, window_.next());
  if (connection_.is_lossless()) return window_.has_range_for(packets);
  return packets <= window_.room() || window_.in_flight() == 0 || is_in(LossRecovery::Mode::selective);
}

bool Requester::send_data(SendWqe& wqe, uint32_t offset, uint32_t size, Batch& batch, Time now) {
  const bool last = offset + size == wqe.length;
  const bool ack_request = (last && wqe.has(IBV_SEND_SIGNALED)) || window_.needs_ack_request();
  wire::TxPacket* packet = add_data(wqe, offset, size, ack_request, batch);
  if (packet == nullptr) return false;
  if (window_.is_retransmitting()) [[unlikely]]
    packet->retransmitted = true;
  if (last) ++next_wqe_;
  on_sent(1, ack_request, now);
  return true;
}

// A bind or a local invalidate waits until every earlier WQE has completed. So it executes once and in order,
// whatever is retransmitted.
[[gnu::noinline]] void Requester::execute_local(SendWqe& wqe) {
  if (next_wqe_ != queue_.head()) return await_earlier_wqes();
  const auto& bind = *wqe.body<SendWqe::Bind>();
  const bool done =
      wqe.opcode == WqeOpcode::bind
          ? connection_.keys.bind(connection_.pd, connection_.number,
                                  {wqe.rkey, bind.region_key, bind.access, wqe.remote_address, bind.length})
          : connection_.keys.invalidate(connection_.pd, connection_.number,
                                        static_cast<uint32_t>(wqe.operand));
  if (!done)
    return fail(IBV_WC_MW_BIND_ERR,
                wqe.opcode == WqeOpcode::bind ? Cause::cannot_bind : Cause::cannot_invalidate);
  ++next_wqe_;
  if (!queue_.complete(IBV_WC_SUCCESS, connection_)) failed_ = overran_cq_ = stalled_ = true;
}

[[gnu::noinline, gnu::flatten]] bool Requester::send_rd_atomic(SendWqe& wqe, uint32_t most_packets,
                                                               Batch& batch, Time now) {
  constexpr Time kLongestHold = std::chrono::milliseconds(16);
  ReadBudget& budget = connection_.shared->reads;
  const uint32_t rest = rest_of_request(wqe, window_.next()), packets = std::min(rest, most_packets);
  const bool uses_budget = packets >= ReadBudget::kMinPackets && !connection_.is_lossless();
  if (uses_budget && !budget.has_room()) return awaits_budget_ = stalled_ = true;
  if (!add_rd_atomic(wqe, window_.next(), batch)) return false;
  on_sent(packets, true, now);
  if (packets == rest) ++rd_atomics_;
  if (window_.next() - wqe.first_psn == packets_of(wqe)) ++next_wqe_;
  // The read is charged to the budget only if the timer expires soon. Expiry releases the budget, so a dead
  // peer does not hold up reads from other peers.
  if (uses_budget && timer_.deadline() <= now + kLongestHold) {
    budget_used_ += static_cast<uint16_t>(packets);
    budget.outstanding += packets;
  }
  return true;
}

// A retried RDMA read asks only for the bytes from `psn` on. Returns false on a bad lkey.
bool Requester::add_rd_atomic(SendWqe& wqe, wire::Psn psn, Batch& batch) const {
  const uint32_t offset = (psn - wqe.first_psn) << connection_.mtu_log2;
  const uint32_t length = std::min(wqe.length - offset, rest_of_request(wqe, psn) << connection_.mtu_log2);
  if (wqe.opcode != WqeOpcode::atomic_write &&
      !connection_.keys.for_each_segment(connection_.pd, wqe.body<ibv_sge>(), offset, length,
                                         IBV_ACCESS_LOCAL_WRITE, [](auto) {}))
    return false;

  if (wqe.opcode == WqeOpcode::atomic_write) {
    add(batch, {.opcode = Opcode::atomic_write,
                .psn = psn,
                .payload = wqe.body<uint8_t>(),
                .payload_size = length,
                .ack_requested = true})
        .append(wire::Reth{wqe.remote_address, wqe.rkey, length});
  } else if (wqe.opcode == WqeOpcode::flush) {
    add(batch, {.opcode = Opcode::flush, .psn = psn, .ack_requested = true})
        .append(*wqe.body<wire::FlushRequest>());
  } else if (wqe.opcode == WqeOpcode::read) {
    add(batch, {.opcode = Opcode::read_request, .psn = psn, .ack_requested = true})
        .append(wire::Reth{wqe.remote_address + offset, wqe.rkey, length});
  } else {
    const auto& atomic = *wqe.body<SendWqe::Atomic>();
    const Opcode opcode = wqe.opcode == WqeOpcode::fetch_add ? Opcode::fetch_add : Opcode::compare_swap;
    add(batch, {.opcode = opcode, .psn = psn, .ack_requested = true})
        .append(wire::AtomicEth{wqe.remote_address, wqe.rkey, atomic.swap_or_add, wqe.operand});
  }
  return true;
}

// Sends an ACK probe. The packets of unsignaled WQEs have no AckReq, so the last of them might never be
// acknowledged. The probe is a zero-length RDMA write with a PSN that is already acknowledged. The responder
// takes it for a duplicate, does not execute it, and repeats its latest ACK (duplicate_request() in Linux's
// rxe_resp.c). Unlike a real retransmission it needs no buffer and costs no retry.
[[gnu::noinline]] void Requester::send_probe(Batch& batch, Time now) {
  timer_.set_probe_due(false);
  if (probes_mtu_) {
    probes_mtu_ = false;
    if (timer_.mode() != TimerMode::probe) return add_probe(batch, now, false);
  }
  if (timer_.mode() != TimerMode::probe) return;
  add_probe(batch, now, is_in(LossRecovery::Mode::selective));
  start_timer(true, now);
}

void Requester::add_probe(Batch& batch, Time now, bool asks_for_sack) {
  add(batch, {.opcode = Opcode::write_only, .psn = window_.oldest() - 1, .ack_requested = true})
      .append(asks_for_sack ? selective_probe(now) : wire::Reth{0, 0, 0});
  connection_.stats.add(Stat::tx_ack_probes);
  probed_first_ = !has_progressed_ && !connection_.is_lossless();
  window_.on_ack_requested();
}

void Requester::on_sent(uint32_t packets, bool ack_requested, Time now) {
  const bool retransmitted = window_.is_retransmitting();
  window_.on_sent(packets, ack_requested);
  if (retransmitted) connection_.stats.add(Stat::tx_retransmits);
  restart_timer(ack_requested, now);
}

// Each packet restarts the probe timer, so only the last packet of a run is probed. Otherwise thousands of
// QPs that take turns would fill the link with probes.
void Requester::restart_timer(bool ack_requested, Time now) {
  if (timer_.mode() == TimerMode::off || timer_.mode() == TimerMode::probe) start_timer(ack_requested, now);
}

// WQEs complete in order, so a local protection error is reported only after all earlier WQEs are
// acknowledged.
void Requester::on_protection_error() {
  if (next_wqe_ == queue_.head()) return fail_on_lkey();
  await_earlier_wqes();
}

void Requester::await_earlier_wqes() {
  stalled_ = true;
  timer_.set_probe_due(true);
}

}  // namespace rdmapmd::transport
