#pragma once

#include <algorithm>
#include <cstdint>

#include "wire/psn.h"

namespace rdmapmd::transport {

// A requester's send window: which PSNs are acknowledged, in flight and not yet sent, and which is sent next.
// It knows nothing of WQEs or of time. An RDMA read takes one PSN for each packet of its response.
//
//     acknowledged |  in flight  | to retransmit | never sent |  unassigned
//                oldest()      next()      first_unsent()  first_unassigned()
//
// Invariants, with PSNs compared by their distance from oldest():
// - oldest() <= next() <= first_unsent() <= first_unassigned().
// - next() < first_unsent() only after go_back(), until the retransmission has caught up.
// - Only next() ever moves back, apart from unassign(), which takes back PSNs that were never sent.
// - At most Psn::kHalfRange PSNs are in flight, so that the responder can recognise a duplicate.
//
// Only the members under "Go-back-N" start a retransmission. A selective one does not move next().
class SendWindow {
 public:
  // No request is sent while this many PSNs are in flight.
  static constexpr uint32_t kSize = 256;

  [[nodiscard]] wire::Psn oldest() const { return oldest_; }
  [[nodiscard]] wire::Psn next() const { return next_; }
  [[nodiscard]] wire::Psn first_unsent() const { return first_unsent_; }
  [[nodiscard]] wire::Psn first_unassigned() const { return first_unassigned_; }
  [[nodiscard]] uint32_t in_flight() const { return next_ - oldest_; }
  [[nodiscard]] bool all_acknowledged() const { return oldest_ == first_unsent_; }

  // Empties the window, and makes `first` the next PSN to assign.
  void start(wire::Psn first) {
    oldest_ = next_ = first_unsent_ = ack_request_end_ = first_unassigned_ = first;
  }
  // Ends any loss recovery, for a QP that is reset.
  void reset() {
    go_back();
    one_packet_ = false;
    limit_ = kSize;
  }

  // Posting.

  // Gives a WQE its PSNs, and returns the first.
  wire::Psn assign(uint32_t packets) {
    const wire::Psn first = first_unassigned_;
    first_unassigned_ += packets;
    return first;
  }
  // Takes back the PSNs from `first` on. None of them may have been sent.
  void unassign(wire::Psn first) { first_unassigned_ = first; }

  // Sending.

  [[nodiscard]] bool is_full() const { return in_flight() >= limit(); }
  // How many more PSNs may be in flight, unless the window is full.
  [[nodiscard]] uint32_t room() const { return limit() - in_flight(); }
  // Congestion control makes the window smaller than kSize.
  void set_limit(uint32_t packets) { limit_ = static_cast<uint16_t>(std::min(packets, kSize)); }
  // Whether `packets` more PSNs fit in half the PSN space. On a lossless link only this limits a read, which
  // may exceed kSize.
  [[nodiscard]] bool has_range_for(uint32_t packets) const {
    return in_flight() + packets <= wire::Psn::kHalfRange;
  }
  // Whether next() has been sent before.
  [[nodiscard]] bool is_retransmitting() const { return next_ != first_unsent_; }
  // Whether next() must have AckReq for the window's sake: at intervals, so that the window moves during a
  // long run of unsignaled WQEs, when it is the only packet allowed, and when it ends a retransmission.
  [[nodiscard]] bool needs_ack_request() const {
    return ends_ack_interval(next_) || one_packet_ || next_ + 1 == first_unsent_;
  }
  // How many new packets the fast paths may send. They set AckReq for the window only at intervals, so this
  // is 0 when needs_ack_request() could have another reason.
  [[nodiscard]] uint32_t fast_path_room() const {
    return one_packet_ || is_retransmitting() || is_full() ? 0 : room();
  }
  static bool ends_ack_interval(wire::Psn psn) { return psn.value() % kAckInterval == kAckInterval - 1; }
  // Whether `psn` ends an interval and needs AckReq. It does not if a packet shortly before it had AckReq.
  [[nodiscard]] bool is_ack_interval_due(wire::Psn psn) const {
    return ends_ack_interval(psn) && psn - ack_request_end_ >= kAckInterval / 4;
  }

  // A request that takes `packets` PSNs from next() has been sent.
  void on_sent(uint32_t packets, bool ack_requested) {
    if (first_unsent_ - next_ < packets) first_unsent_ = next_ + packets;
    next_ += packets;
    if (ack_requested) on_ack_requested();
  }
  // The same for `packets` new requests of one PSN each. `through_ack_request` counts them up to and
  // including the last that had AckReq, and is 0 if none had.
  void on_sent_new(uint32_t packets, uint32_t through_ack_request) {
    if (through_ack_request != 0) ack_request_end_ = next_ + through_ack_request;
    first_unsent_ = next_ += packets;
  }
  // The responder has been asked to acknowledge all that is in flight.
  void on_ack_requested() { ack_request_end_ = next_; }
  // The next `packets` PSNs were executed directly. Nothing was in flight.
  void on_transferred(uint32_t packets) { on_sent(packets, true); }
  // A UC or UD packet has been sent, which counts as acknowledged at once.
  void on_sent_unreliably() { oldest_ = first_unsent_ = next_ += 1; }

  // Acknowledgements.

  // Whether `psn` has been sent and is not acknowledged. A response with any other PSN is stale.
  [[nodiscard]] bool is_outstanding(wire::Psn psn) const { return psn - oldest_ < first_unsent_ - oldest_; }
  // Whether `end` follows a PSN that is assigned and has never been sent.
  [[nodiscard]] bool is_unsent_end(wire::Psn end) const {
    return (end - first_unsent_) - 1 < first_unassigned_ - first_unsent_;
  }
  // Whether a packet in flight had AckReq, so that the responder owes a response.
  [[nodiscard]] bool is_response_due() const { return (ack_request_end_ - oldest_) - 1 < in_flight(); }

  // Acknowledges the oldest `packets` PSNs, which must be outstanding. Returns true if that passes next(): a
  // late response has overtaken a retransmission, which then skips ahead.
  [[nodiscard]] bool acknowledge(uint32_t packets) {
    const bool overtaken = in_flight() < packets;
    oldest_ += packets;
    if (overtaken) [[unlikely]]
      next_ = oldest_;
    return overtaken;
  }
  // Call this once after a response has acknowledged anything. It ends limit_to_one_packet().
  void on_progress() {
    one_packet_ = gap_handled_ = false;
    // A stale `ack_request_end_` would come back into the window when the PSNs wrap, so it moves along.
    if (in_flight() != 0 && !is_response_due()) ack_request_end_ = oldest_;
  }

  // Go-back-N.

  // Sends everything again from oldest().
  void go_back() {
    next_ = ack_request_end_ = oldest_;
    gap_handled_ = false;
  }
  // Allows only one packet in flight until on_progress(), while the peer may not be accepting any.
  void limit_to_one_packet() { one_packet_ = true; }
  // One lost packet shows in many responses, but must cause only one retransmission. The mark lasts until
  // on_progress() or go_back().
  void mark_gap_handled() { gap_handled_ = true; }
  [[nodiscard]] bool is_gap_handled() const { return gap_handled_; }

 private:
  static constexpr uint32_t kAckInterval = kSize / 4;

  [[nodiscard]] uint32_t limit() const { return one_packet_ ? std::min<uint32_t>(limit_, 1) : limit_; }

  wire::Psn oldest_;
  wire::Psn next_;
  wire::Psn first_unsent_;
  wire::Psn ack_request_end_;  // follows the latest packet that had AckReq
  wire::Psn first_unassigned_;
  uint16_t limit_ = kSize;
  bool one_packet_ = false;
  bool gap_handled_ = false;
};

}  // namespace rdmapmd::transport
