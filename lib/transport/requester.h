#pragma once

#include "transport/connection.h"
#include "transport/retry_timer.h"
#include "transport/send_queue.h"
#include "transport/send_window.h"

namespace rdmapmd::transport {

// The half of a QP that turns send WQEs into request packets. On RC and XRC it completes a WQE when that is
// acknowledged, and recovers from loss by go-back-N. On UC and UD it completes a WQE when its last packet is
// sent.
//
// The window's oldest() PSN belongs to the WQE at the head of the send queue, and its next() PSN to the WQE
// at `next_wqe_`.
class Requester {
 public:
  Requester(const Connection& connection, std::pmr::memory_resource& memory,
            const SendQueue::Options& options, CompletionQueue* cq)
      : connection_(connection), queue_(memory, options, connection.service, cq) {}

  [[nodiscard]] bool has_output() const { return timer_.probe_due() || has_wqe_to_send(); }
  [[nodiscard]] Time deadline() const { return timer_.deadline(); }
  // The QP must enter the error state, or SQE.
  [[nodiscard]] bool failed() const { return failed_; }
  [[nodiscard]] bool overran_cq() const { return overran_cq_; }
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
  // Takes back the newest WQE, of which nothing may have been sent.
  void retract() { window_.unassign(queue_.retract().first_psn); }

  // These add request packets to the batch: for RC, for XRC, and for UC and UD. The last two return the
  // back-pressure that stopped them, if any.
  void fill(Batch& batch, Time now);
  BackPressure* fill_xrc(Batch& batch, Time now);
  BackPressure* fill_unreliably(Batch& batch, Time now);

  void on_response(const wire::Packet& packet, Time now);
  void on_deadline(Time now);
  // Turns on early retries: on a path that loses packets, a missing ACK most likely means another loss.
  void expect_losses() { timer_.set_path_is_lossy(true); }
  // Completes every WQE with IBV_WC_WR_FLUSH_ERR.
  void flush();
  void reset();

 private:
  using TimerMode = RetryTimer::Mode;

  // requester_send.cpp
  void send_next(Batch& batch, Time now);
  wire::TxPacket& add(Batch& batch, const Batch::Header& header) const;
  bool may_send(const SendWqe& wqe) const;
  bool send(SendWqe& wqe, Batch& batch, Time now);
  wire::TxPacket* add_data(SendWqe& wqe, uint32_t offset, uint32_t size, bool ack_request, Batch& batch,
                           const wire::Deth* deth = nullptr);
  void execute_local(SendWqe& wqe);
  void await_earlier_wqes();
  bool send_data(SendWqe& wqe, uint32_t offset, uint32_t size, Batch& batch, Time now);
  bool send_rd_atomic(SendWqe& wqe, Batch& batch, Time now);
  void send_probe(Batch& batch, Time now);
  void on_sent(uint32_t packets, bool ack_requested, Time now);
  void on_protection_error();

  // unreliable.cpp
  BackPressure* send_unreliably(SendWqe& wqe, Batch& batch, Time now);

  // requester_recovery.cpp
  void on_acknowledge(wire::Syndrome syndrome, wire::Psn psn, Time now);
  void on_rnr_nak(wire::Syndrome syndrome, Time now);
  void on_rd_atomic_response(const wire::Packet& packet, Time now);
  ibv_wc_status scatter_response(SendWqe& wqe, const wire::Packet& packet) const;
  bool acknowledge_before(wire::Psn psn, Time now);
  void acknowledge_in_oldest_wqe(uint32_t packets);
  void on_progress(Time now);
  void on_gap();
  void on_ack_timeout(Time now);
  void go_back();
  void fail(ibv_wc_status status);

  [[nodiscard]] bool has_wqe_to_send() const { return !stalled_ && next_wqe_ != queue_.tail(); }
  // The number of PSNs that a WQE takes.
  [[nodiscard]] uint32_t packets_of(const SendWqe& wqe) const {
    return wqe.is_local() ? 0 : connection_.packets_for(wqe.length);
  }

  const Connection& connection_;
  RetryTimer timer_;
  SendWindow window_;
  uint32_t next_wqe_ = 0;
  uint32_t srq_ = 0;        // the SRQ number in the latest XRCETH
  uint8_t rd_atomics_ = 0;  // the reads and atomics before `next_wqe_` that have not completed
  uint8_t max_rd_atomic_ = 0;
  uint8_t rnr_retries_ = 0;  // since the last progress
  uint8_t max_rnr_retries_ = 0;
  bool stalled_ = false;  // the next WQE must wait for a response or for the timer
  bool paused_ = false;
  bool failed_ = false;
  bool overran_cq_ = false;
  SendQueue queue_;
};

// QueuePair::kHotBytes counts on this.
static_assert(sizeof(Requester) <= kCacheLine + sizeof(SendQueue));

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

  const bool first = offset == 0;
  const bool last = offset + size == wqe.length;
  const bool writes = wqe.opcode == WqeOpcode::write;
  const bool has_imm_or_inv = last && wqe.imm_or_inv != wire::ImmOrInv::none;
  wire::TxPacket& packet =
      add(batch, {.opcode = wire::message_opcode(writes, first, last, wqe.imm_or_inv),
                  .psn = window_.next(),
                  .payload = segment_count == 1 ? segments->data() : payload,
                  .payload_size = size,
                  .ack_requested = ack_request,
                  .solicited = last && wqe.has(IBV_SEND_SOLICITED) && (!writes || has_imm_or_inv)});
  if (segment_count > 1) {
    packet.segment_count = segment_count & 0x7f;
    packet.segments = segments;
  }
  if (deth != nullptr) packet.append(*deth);
  if (first && writes) packet.append(wire::Reth{wqe.remote_address, wqe.rkey, wqe.length});
  if (has_imm_or_inv) packet.append(static_cast<uint32_t>(wqe.operand));
  return &packet;
}

}  // namespace rdmapmd::transport
