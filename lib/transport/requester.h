#pragma once

#include "transport/connection.h"
#include "transport/send_queue.h"

namespace rdmapmd::transport {

// The half of a reliable QP that sends requests and completes them as responses come. It recovers by going
// back to the oldest unacknowledged packet.
class Requester {
 public:
  // Packets in flight at most.
  static constexpr uint32_t kWindow = 256;

  Requester(const Connection& connection, std::pmr::memory_resource& memory,
            const SendQueue::Options& options, CompletionQueue& cq)
      : connection_(connection), queue_(memory, options, cq) {}

  [[nodiscard]] bool has_output() const { return probe_due_ || (!stalled_ && sending_ != queue_.tail()); }
  [[nodiscard]] Time deadline() const { return deadline_; }
  // The QP must enter the error state.
  [[nodiscard]] bool failed() const { return failed_; }
  [[nodiscard]] bool overran_cq() const { return overran_cq_; }
  [[nodiscard]] wire::Psn next_psn() const { return unassigned_; }
  [[nodiscard]] CompletionQueue& cq() const { return queue_.cq(); }

  void start(const ibv_qp_attr& attributes);
  int post(const ibv_send_wr& wr);
  void fill(Batch& batch, Time now);
  void on_response(const wire::Packet& packet, Time now);
  void on_deadline();
  void flush();
  void reset();

 private:
  enum class Timer : uint8_t { off, probe, ack, rnr };

  // requester_send.cpp
  bool may_send(const SendRequest& request) const;
  bool send(SendRequest& request, Batch& batch, Time now);
  bool send_data(SendRequest& request, uint32_t offset, uint32_t size, Batch& batch, Time now);
  bool send_fetch(SendRequest& request, Batch& batch, Time now);

  void send_probe(Batch& batch, Time now);
  void on_sent(uint32_t packets, bool asked, Time now);
  void on_local_fault();

  // requester_recovery.cpp
  void on_acknowledge(wire::Syndrome syndrome, wire::Psn psn, Time now);
  void on_rnr(wire::Syndrome syndrome, Time now);
  void on_fetched(const wire::Packet& packet, Time now);
  ibv_wc_status place(SendRequest& request, const wire::Packet& packet) const;
  bool acknowledge_before(wire::Psn psn, Time now);
  void advance(uint32_t packets);
  void on_progress(Time now);
  void on_gap();
  void retry();
  void rewind();
  void fail(ibv_wc_status status);

  // The sequence numbers that it takes.
  [[nodiscard]] uint32_t packets_of(const SendRequest& request) const {
    return connection_.packets_for(request.length);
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
  uint8_t fetches_ = 0;  // reads and atomics before `sending_` that are not complete
  uint8_t max_fetches_ = 0;
  uint8_t retries_ = 0;  // since the last progress
  uint8_t max_retries_ = 0;
  uint8_t rnr_retries_ = 0;
  uint8_t max_rnr_retries_ = 0;
  uint8_t timeout_log2_ = 0;
  Timer timer_ = Timer::off;
  bool stalled_ = false;   // until a response or the timer
  bool cautious_ = false;  // the window is one packet, until the peer shows that it is taking them
  bool gap_seen_ = false;  // and acted on, so further signs of it are ignored
  bool probe_due_ = false;
  bool failed_ = false;
  bool overran_cq_ = false;
  SendQueue queue_;
};

inline int Requester::post(const ibv_send_wr& wr) {
  const bool fetches = wr.opcode == IBV_WR_RDMA_READ || wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
                       wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
  if (fetches && max_fetches_ == 0 && !failed_) return EINVAL;
  if (const int error = queue_.push(wr); error != 0) return error;
  SendRequest& request = queue_[queue_.tail() - 1];
  request.first_psn = unassigned_;
  unassigned_ += packets_of(request);
  return 0;
}

}  // namespace rdmapmd::transport
