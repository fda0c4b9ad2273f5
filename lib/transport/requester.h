#pragma once

#include <memory>

#include "transport/connection.h"
#include "transport/direct.h"
#include "transport/loss_recovery.h"
#include "transport/retry_timer.h"
#include "transport/send_queue.h"
#include "transport/send_window.h"
#include "transport/shared_resources.h"

namespace rdmapmd::transport {

// The half of a QP that turns send WQEs into request packets. On RC and XRC it completes a WQE when that is
// acknowledged, and recovers from loss selectively or by go-back-N. On UC and UD it completes a WQE when its
// last packet is sent.
//
// The window's oldest() PSN belongs to the WQE at the head of the send queue, and its next() PSN to the WQE
// at `next_wqe_`.
class Requester {
 public:
  Requester(Connection& connection, std::pmr::memory_resource& memory, const SendQueue::Options& options,
            CompletionQueue* cq)
      : connection_(connection), queue_(memory, options, connection.service, cq) {}

  [[nodiscard]] bool has_output() const { return has_recovery_output() || has_wqe_to_send(); }
  [[nodiscard]] bool has_recovery_output() const { return timer_.probe_due() || repair_due_; }
  [[nodiscard]] bool is_stalled() const { return stalled_; }
  // The next WQE is a read for which the ReadBudget has no room.
  [[nodiscard]] bool awaits_budget() const { return awaits_budget_; }
  void stop_awaiting_budget() {
    awaits_budget_ = false;
    stalled_ = failed_;
  }
  [[nodiscard]] Time deadline() const { return timer_.deadline(); }
  // The QP must enter the error state, or SQE.
  [[nodiscard]] bool failed() const { return failed_; }
  [[nodiscard]] bool overran_cq() const { return overran_cq_; }
  // Call this before flush().
  [[nodiscard]] QpFailure failure() const;
  // The first PSN of the next WR to be posted.
  [[nodiscard]] wire::Psn next_psn() const { return window_.first_unassigned(); }
  [[nodiscard]] wire::Psn unacknowledged_psn() const { return window_.oldest(); }
  [[nodiscard]] CompletionQueue* cq() const { return queue_.cq(); }

  // Every WQE that had begun before pause() has completed.
  [[nodiscard]] bool drained() const {
    return window_.all_acknowledged() &&
           (queue_.empty() || queue_[queue_.head()].first_psn == window_.first_unsent());
  }

  // Enters RTS.
  void start(wire::Psn first);
  void configure(const ibv_qp_attr& attributes);
  // Enters or leaves SQD, in which no new WQE begins.
  void pause(bool paused);
  void prefetch_next_wqe() const { queue_.prefetch_tail(); }
  // Returns 0 or an errno.
  int post(const ibv_send_wr& wr);
  // See SendQueue::post_short().
  template <bool kXrc>
  uint32_t post_short(std::span<const ibv_send_wr> wrs) {
    const uint32_t count = queue_.post_short<kXrc>(wrs, connection_.mtu(), window_.first_unassigned());
    window_.assign(count);
    return count;
  }
  // Takes back the newest WQE, of which nothing may have been sent.
  void retract() { window_.unassign(queue_.retract().first_psn); }

  // These add request packets to the batch: for RC, for XRC, and for UC and UD. The last two return the
  // back-pressure that stopped them, if any.
  void fill(Batch& batch, Time now);
  BackPressure* fill_xrc(Batch& batch, Time now);
  BackPressure* fill_unreliably(Batch& batch, Time now);

  // The fast path of fill(). Returns true if it has sent something, and has left nothing for fill().
  template <bool kXrc = false>
  bool send_whole_messages(Batch& batch, Time now);

  // Executes the next WQEs directly, for a QP that cannot send packets now. Returns false if it did nothing.
  bool fill_directly(Batch& batch, Time now);
  // Whether the oldest packet that the responder has not executed belongs to a WQE that could go directly.
  [[nodiscard]] bool oldest_unacked_is_one_sided(Time now);
  // The link has recalled the packets that the peer had not read, so they are sent again. `none_was_read`
  // says that the responder cannot be executing any of them.
  void on_recalled(bool none_was_read);

  void on_response(const wire::Packet& packet, Time now);
  // See QueuePair::on_middle().
  bool place_middle_response(const wire::Packet& packet, Time now);
  void on_deadline(Time now);
  // Turns on early retries: on a path that loses packets, a missing ACK most likely means another loss.
  void expect_losses() { timer_.expect_losses(); }
  // Completes every WQE with IBV_WC_WR_FLUSH_ERR.
  void flush();
  void reset();

 private:
  using TimerMode = RetryTimer::Mode;

  // requester_send.cpp
  template <bool kXrc>
  bool send_whole_messages(uint32_t most, Batch& batch, Time now);
  bool send_middle_packets(SendWqe& wqe, Batch& batch, Time now);
  void send_next(Batch& batch, Time now);
  wire::TxPacket& add(Batch& batch, const Batch::Header& header) const;
  bool may_send(const SendWqe& wqe) const;
  bool may_request(const SendWqe& wqe) const;
  bool send(SendWqe& wqe, Batch& batch, Time now);
  wire::TxPacket* add_data(SendWqe& wqe, uint32_t offset, uint32_t size, bool ack_request, Batch& batch,
                           const wire::Deth* deth = nullptr);
  wire::TxPacket& add_message_packet(const SendWqe& wqe, bool first, bool last, Batch& batch,
                                     Batch::Header header, const wire::Deth* deth = nullptr) const;
  void execute_local(SendWqe& wqe);
  void await_earlier_wqes();
  bool send_data(SendWqe& wqe, uint32_t offset, uint32_t size, Batch& batch, Time now);
  bool send_rd_atomic(SendWqe& wqe, uint32_t most_packets, Batch& batch, Time now);
  bool add_rd_atomic(SendWqe& wqe, wire::Psn psn, Batch& batch) const;
  void send_probe(Batch& batch, Time now);
  void add_probe(Batch& batch, Time now, bool asks_for_sack);
  void on_sent(uint32_t packets, bool ack_requested, Time now);
  void restart_timer(bool ack_requested, Time now);
  void on_protection_error();

  // requester_direct.cpp
  bool send_directly(SendWqe& wqe, Batch& batch, Time now);
  [[nodiscard]] bool starts_bulk_transfer(const SendWqe& wqe) const;
  [[nodiscard]] bool has_idle_responder(const DirectPath& path) const;
  std::optional<wire::Psn> take_implied_ack(const DirectPath& path, Time now);
  bool transfer(DirectPath& path, Batch& batch, Time now);
  size_t gather(std::span<DirectPath::Request> requests, std::span<wire::Segment> segments) const;
  void restart_write(SendWqe& wqe) const;
  bool send_by_reference(SendWqe& wqe, Batch& batch, Time now);
  [[nodiscard]] DirectPath& direct_path() const { return queue_.router().direct_path(*connection_.route); }
  // A packet that was sent before may still be executed, unless it was recalled.
  [[nodiscard]] bool may_transfer() const { return !window_.is_retransmitting() || recalled_; }

  // requester_selective.cpp
  bool start_recovery();
  bool offer_at_gap(Time now);
  void on_timeout_of_lossy_link();
  bool fill_scoreboard();
  void cut_window();
  void update_window();
  void on_recovery_go_back();
  [[nodiscard]] uint32_t index_of(wire::Psn psn) const;
  void send_next_in_recovery(Batch& batch, Time now);
  void repair(Batch& batch, Time now);
  bool retransmit(Batch& batch);
  wire::Reth selective_probe(Time now);
  void on_probe_timeout(Time now);
  void start_selective();
  void on_selective_response(const wire::Packet& packet, Time now);
  void on_selective_nak(wire::Syndrome syndrome, wire::Psn psn, Time now);
  void retry_after_refused_offer();
  void take_sack(const wire::Packet& packet);
  void take_response(const wire::Packet& packet);
  void complete_in_order();
  void on_recovery_progress();
  void end_recovery() {
    recovery_.reset();
    has_recovery_ = repair_due_ = false;
  }
  [[nodiscard]] bool is_in(LossRecovery::Mode mode) const { return has_recovery_ && recovery_->mode == mode; }

  // unreliable.cpp
  BackPressure* send_unreliably(SendWqe& wqe, Batch& batch, Time now);

  // requester_recovery.cpp
  [[nodiscard]] bool is_false_first_ack(const wire::Packet& packet) const;
  void on_stale_response(const wire::Packet& packet, bool is_acknowledge, Time now);
  void on_acknowledge(wire::Syndrome syndrome, wire::Psn psn, Time now);
  void on_rnr_nak(wire::Syndrome syndrome, Time now);
  void on_rd_atomic_response(const wire::Packet& packet, Time now);
  bool place_response(const wire::Packet& packet);
  ibv_wc_status scatter_response(SendWqe& wqe, const wire::Packet& packet) const;
  bool acknowledge_before(wire::Psn psn, Time now);
  void acknowledge_in_oldest_wqe(uint32_t packets);
  void on_progress(Time now);
  void on_gap(Time now);
  void retry_after_gap();
  void on_ack_timeout(Time now);
  void go_back();

  // failure.cpp
  void fail(ibv_wc_status status, Cause cause, uint8_t flags = 0);
  void fail_on_lkey();
  bool take_cause_ack(const wire::Packet& packet);
  void fail_on_nak(wire::Syndrome syndrome);
  void fail_on_retries(Cause cause = Cause::none);
  const ibv_sge& first_bad_sge(SendWqe& wqe) const;
  // Whether the oldest WQE has packets that might exceed the MTU of a link on the path.
  [[nodiscard]] bool oldest_is_large() const {
    constexpr uint32_t kFitsAnyWire = 512;
    return !queue_.empty() && std::min(queue_[queue_.head()].length, connection_.mtu()) > kFitsAnyWire;
  }

  // Tail probes are for links that may lose the last packets. On a link that seldom loses any, only a burst
  // is likely to overflow a buffer.
  void start_timer(bool response_due, Time now) {
    constexpr uint32_t kBurst = 8;
    if (!response_due) return timer_.start_probe(connection_.shared->probe_delay, now);
    const LossRate threshold = window_.in_flight() >= kBurst ? LossRate::rare : LossRate::usual;
    timer_.start(connection_.loss_rate >= threshold, now);
  }

  [[nodiscard]] bool has_wqe_to_send() const { return !stalled_ && next_wqe_ != queue_.tail(); }
  // The number of PSNs that a WQE takes.
  [[nodiscard]] uint32_t packets_of(const SendWqe& wqe) const {
    return wqe.is_local() ? 0 : connection_.packets_for(wqe.length);
  }

  // Returns the number of PSNs from `psn` to the end of the request that it belongs to.
  //
  // Where packets can be lost, a long read is cut into several requests, so that the window limits its
  // responses. Each counts against max_rd_atomic. The boundaries are fixed, because a retransmitted request
  // must lie within the original one.
  [[nodiscard]] uint32_t rest_of_request(const SendWqe& wqe, wire::Psn psn) const {
    if (wqe.length <= connection_.mtu()) return 1;
    const uint32_t index = psn - wqe.first_psn, rest = packets_of(wqe) - index;
    if (connection_.is_lossless()) return rest;
    const uint32_t size = SendWindow::kSize >> (max_rd_atomic_ >= 4 ? 2 : max_rd_atomic_ / 2);
    return std::min(rest, size - (index & (size - 1)));
  }
  void release_budget(uint32_t packets) {
    if (budget_used_ == 0) [[likely]]
      return;
    packets = std::min<uint32_t>(packets, budget_used_);
    budget_used_ -= static_cast<uint16_t>(packets);
    connection_.shared->reads.outstanding -= packets;
  }

  // The bytes of the next WQE that have been sent.
  [[nodiscard]] uint32_t offset_in(const SendWqe& wqe) const {
    return (window_.next() - wqe.first_psn) << connection_.mtu_log2;
  }

  Connection& connection_;
  RetryTimer timer_;
  SendWindow window_;
  uint32_t next_wqe_ = 0;
  uint32_t srq_ = 0;        // the SRQ number in the latest XRCETH
  uint8_t rd_atomics_ = 0;  // the read and atomic requests before next() that await a response
  uint8_t max_rd_atomic_ = 0;
  uint8_t rnr_retries_ = 0;  // since the last progress
  uint8_t max_rnr_retries_ = 0;
  bool stalled_ = false;  // the next WQE must wait for a response or for the timer
  bool failed_ = false;
  bool repair_due_ = false;  // repair() has work
  bool paused_ : 1 = false;
  bool overran_cq_ : 1 = false;
  bool awaits_budget_ : 1 = false;
  bool has_recovery_ : 1 = false;    // mirrors `recovery_`, so that the data path need not load that
  bool heard_peer_ : 1 = false;      // a response has come since the last progress or ACK timeout
  bool probes_mtu_ : 1 = false;      // the probe that is due tests for an MTU that is too small
  bool has_progressed_ : 1 = false;  // a PSN has been acknowledged since the QP was reset
  bool probed_first_ : 1 = false;    // an ACK probe preceded any progress: see is_false_first_ack()
  SendQueue queue_;
  uint16_t budget_used_ = 0;  // of the ReadBudget
  // The state of direct transfers.
  bool recalled_ : 1 = false;        // the packets to retransmit were taken back unread
  bool refused_ : 1 = false;         // the oldest WQE could not be transferred, so recalling it is of no use
  bool wrote_part_ : 1 = false;      // the next WQE is a write that was begun directly
  bool sent_reference_ : 1 = false;  // since the last retransmission
  wire::Psn last_reference_;
  std::unique_ptr<LossRecovery> recovery_;
};

// QueuePair::kHotBytes counts on this.
static_assert(sizeof(Requester) <= kCacheLine + sizeof(SendQueue) + 2 * sizeof(void*));

inline int Requester::post(const ibv_send_wr& wr) {
  if (const int error = queue_.prepare(wr, connection_); error != 0) return error;
  SendWqe& wqe = queue_[queue_.tail()];
  if (wqe.is_rd_atomic() && max_rd_atomic_ == 0 && !failed_) return EINVAL;
  queue_.push_prepared();
  wqe.first_psn = window_.assign(packets_of(wqe));
  return 0;
}

inline wire::TxPacket& Requester::add(Batch& batch, const Batch::Header& header) const {
  wire::TxPacket& packet = batch.add(connection_, header);
  if (connection_.is_xrc()) packet.append(wire::Xrceth{srq_});
  return packet;
}

// Adds one packet of a send or an RDMA write, or returns null on a bad lkey. The lkeys are checked for every
// packet, so an MR is never read after it has been deregistered.
inline wire::TxPacket* Requester::add_data(SendWqe& wqe, uint32_t offset, uint32_t size, bool ack_request,
                                           Batch& batch, const wire::Deth* deth) {
  const ibv_sge* sges = wqe.body<ibv_sge>();
  const uint8_t* payload = wqe.has(IBV_SEND_INLINE)
                               ? wqe.body<uint8_t>() + offset
                               : connection_.keys.in_first_sge(connection_.pd, sges, offset, size, 0);
  wire::Segment* segments = batch.segments();
  const int segment_count =
      payload != nullptr ? 0 : connection_.keys.gather(connection_.pd, sges, offset, size, segments);
  if (segment_count < 0) return nullptr;

  wire::TxPacket& packet = add_message_packet(wqe, offset == 0, offset + size == wqe.length, batch,
                                              {.payload = segment_count == 1 ? segments->data() : payload,
                                               .payload_size = size,
                                               .ack_requested = ack_request},
                                              deth);
  if (segment_count > 1) {
    packet.segment_count = segment_count & 0x7f;
    packet.segments = segments;
  }
  return &packet;
}

// Adds a packet with the headers that its place in a send or an RDMA write calls for.
inline wire::TxPacket& Requester::add_message_packet(const SendWqe& wqe, bool first, bool last, Batch& batch,
                                                     Batch::Header header, const wire::Deth* deth) const {
  const bool writes = wqe.opcode == WqeOpcode::write;
  const bool has_imm_or_inv = last && wqe.imm_or_inv != wire::ImmOrInv::none;
  header.opcode = wire::message_opcode(writes, first, last, wqe.imm_or_inv);
  header.psn = window_.next();
  header.solicited = last && wqe.has(IBV_SEND_SOLICITED) && (!writes || has_imm_or_inv);
  wire::TxPacket& packet = add(batch, header);
  if (deth != nullptr) packet.append(*deth);
  if (first && writes) packet.append(wire::Reth{wqe.remote_address, wqe.rkey, wqe.length});
  if (has_imm_or_inv) packet.append(static_cast<uint32_t>(wqe.operand));
  return packet;
}

}  // namespace rdmapmd::transport
