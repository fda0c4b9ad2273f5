#pragma once

#include "transport/connection.h"
#include "transport/send_queue.h"

namespace rdmapmd::transport {

// The half of a QP that sends requests. A reliable one completes them as responses come, and recovers by
// going back to the oldest unacknowledged packet. The others complete them as they leave.
class Requester {
 public:
  // Packets in flight at most.
  static constexpr uint32_t kWindow = 256;

  Requester(const Connection& connection, std::pmr::memory_resource& memory,
            const SendQueue::Options& options, CompletionQueue* cq)
      : connection_(connection), queue_(memory, options, connection.service, cq) {}

  [[nodiscard]] bool has_output() const { return probe_due_ || (!stalled_ && sending_ != queue_.tail()); }
  [[nodiscard]] Time deadline() const { return deadline_; }
  // The QP must enter an error state.
  [[nodiscard]] bool failed() const { return failed_; }
  [[nodiscard]] bool overran_cq() const { return overran_cq_; }
  [[nodiscard]] wire::Psn next_psn() const { return unassigned_; }
  [[nodiscard]] wire::Psn unacknowledged_psn() const { return unacknowledged_; }
  [[nodiscard]] CompletionQueue* cq() const { return queue_.cq(); }

  // All that had begun before pause() is complete.
  [[nodiscard]] bool drained() const {
    return unacknowledged_ == unsent_ && (queue_.empty() || queue_[queue_.head()].first_psn == unsent_);
  }

  void start(wire::Psn first);
  void configure(const ibv_qp_attr& attributes);
  // While it is paused no request begins.
  void pause(bool paused);
  void prefetch_next_request() const { queue_.prefetch_tail(); }
  int post(const ibv_send_wr& wr);
  // Takes back the latest post, which has had no turn yet.
  void retract() { unassigned_ = queue_.retract().first_psn; }
  void fill(Batch& batch, Time now);
  // These return the gate at which they had to stop, if any.
  BackPressure* fill_xrc(Batch& batch, Time now);
  BackPressure* fill_unreliably(Batch& batch, Time now);
  void on_response(const wire::Packet& packet, Time now);
  void on_deadline(Time now);
  // Silence then means a loss, so the oldest packet is sent again long before the timeout.
  void expect_losses() { path_loses_ = true; }
  void flush();
  void reset();

 private:
  enum class Timer : uint8_t { off, probe, early_retry, ack, rnr };

  // requester_send.cpp
  void send_next(Batch& batch, Time now);
  wire::TxPacket& add(Batch& batch, const Batch::Header& header) const;
  bool may_send(const SendRequest& request) const;
  bool send(SendRequest& request, Batch& batch, Time now);
  wire::TxPacket* add_data(SendRequest& request, uint32_t offset, uint32_t size, bool ask, Batch& batch,
                           const wire::Deth* deth = nullptr);
  void run_local(SendRequest& request);
  void await_earlier_requests();
  bool send_data(SendRequest& request, uint32_t offset, uint32_t size, Batch& batch, Time now);
  bool send_fetch(SendRequest& request, Batch& batch, Time now);

  void send_probe(Batch& batch, Time now);
  void on_sent(uint32_t packets, bool asked, Time now);
  void on_local_fault();

  // unreliable.cpp
  BackPressure* send_unreliably(SendRequest& request, Batch& batch, Time now);

  // requester_recovery.cpp
  void on_acknowledge(wire::Syndrome syndrome, wire::Psn psn, Time now);
  void on_rnr(wire::Syndrome syndrome, Time now);
  void on_fetched(const wire::Packet& packet, Time now);
  ibv_wc_status place(SendRequest& request, const wire::Packet& packet) const;
  bool acknowledge_before(wire::Psn psn, Time now);
  void advance(uint32_t packets);
  void on_progress(Time now);
  void on_gap();
  void on_ack_timeout(Time now);
  void retry();
  void rewind();
  void fail(ibv_wc_status status);

  // The sequence numbers that it takes.
  [[nodiscard]] uint32_t packets_of(const SendRequest& request) const {
    return request.is_local() ? 0 : connection_.packets_for(request.length);
  }
  void arm(Timer timer, Time now);
  void stop_timer() {
    timer_ = Timer::off;
    deadline_ = kNever;
  }

  const Connection& connection_;
  Time deadline_ = kNever;
  wire::Psn unacknowledged_;  // the oldest such packet, which belongs to the oldest request
  wire::Psn next_;            // the packet to send next, which belongs to request `sending_`
  wire::Psn unsent_;          // the first packet that was never sent
  wire::Psn unasked_;         // the packet after the latest one that called for a response
  wire::Psn unassigned_;      // the first packet of the next request to be posted
  uint32_t sending_ = 0;
  uint32_t srq_ = 0;     // that the latest XRC packet named
  uint8_t fetches_ = 0;  // reads and atomics before `sending_` that are not complete
  uint8_t max_fetches_ = 0;
  uint8_t retries_ = 0;  // since the last progress
  uint8_t max_retries_ = 0;
  uint8_t early_retries_ = 0;
  uint8_t rnr_retries_ = 0;
  uint8_t max_rnr_retries_ = 0;
  uint8_t timeout_log2_ = 0;
  Timer timer_ = Timer::off;
  bool stalled_ = false;   // until a response or the timer
  bool cautious_ = false;  // the window is one packet, until the peer shows that it is taking them
  bool gap_seen_ = false;  // and acted on, so further signs of it are ignored
  bool path_loses_ = false;
  bool peer_exited_ = false;
  bool probe_due_ = false;
  bool paused_ = false;
  bool failed_ = false;
  bool overran_cq_ = false;
  SendQueue queue_;
};

inline int Requester::post(const ibv_send_wr& wr) {
  if (const int error = queue_.prepare(wr, connection_); error != 0) return error;
  SendRequest& request = queue_[queue_.tail()];
  if (request.fetches() && max_fetches_ == 0 && !failed_) return EINVAL;
  queue_.push_prepared();
  request.first_psn = unassigned_;
  unassigned_ += packets_of(request);
  return 0;
}

inline wire::TxPacket& Requester::add(Batch& batch, const Batch::Header& header) const {
  wire::TxPacket& packet = batch.add(connection_, header);
  if (connection_.is_xrc()) packet.append(wire::Xrceth{srq_});
  return packet;
}

// Null if a key is wrong. Keys are checked for every packet, so a region that is deregistered is never read
// again.
inline wire::TxPacket* Requester::add_data(SendRequest& request, uint32_t offset, uint32_t size, bool ask,
                                           Batch& batch, const wire::Deth* deth) {
  const ibv_sge* list = request.body<ibv_sge>();
  const uint8_t* payload = request.has(IBV_SEND_INLINE)
                               ? request.body<uint8_t>() + offset
                               : connection_.keys.in_first(connection_.pd, list, offset, size, 0);
  wire::Segment* segments = batch.segments();
  const int segment_count =
      payload != nullptr ? 0 : connection_.keys.gather(connection_.pd, list, offset, size, segments);
  if (segment_count < 0) return nullptr;

  const bool first = offset == 0;
  const bool last = offset + size == request.length;
  const bool writes = request.work == Work::write;
  const bool has_last_word = last && request.ending != wire::Ending::plain;
  wire::TxPacket& packet =
      add(batch, {.opcode = wire::message_opcode(writes, first, last, request.ending),
                  .psn = next_,
                  .payload = segment_count == 1 ? segments->data() : payload,
                  .payload_size = size,
                  .ack_requested = ask,
                  .solicited = last && request.has(IBV_SEND_SOLICITED) && (!writes || has_last_word)});
  if (segment_count > 1) {
    packet.segment_count = segment_count & 0x7f;
    packet.segments = segments;
  }
  if (deth != nullptr) packet.append(*deth);
  if (first && writes) packet.append(wire::Reth{request.remote_address, request.rkey, request.length});
  if (has_last_word) packet.append(static_cast<uint32_t>(request.operand));
  return &packet;
}

}  // namespace rdmapmd::transport
