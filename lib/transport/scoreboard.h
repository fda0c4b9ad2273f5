#pragma once

#include <array>
#include <optional>
#include <utility>

#include "transport/send_window.h"

namespace rdmapmd::transport {

// What a requester knows of each PSN in flight, for selective retransmission. A PSN of a send or a write is
// delivered when the responder has it, and one of a read or an atomic when its response has arrived.
//
// Loss is inferred from the order of transmission, as in TCP's RACK (RFC 8985). Every transmission gets a
// serial number, and is lost once a later one is known to have arrived. An acknowledgement does not say which
// copy of a retransmitted packet arrived, so it is no evidence of order. A probe follows each round of
// retransmissions instead, and the responder echoes the probe's serial number.
class Scoreboard {
 public:
  using Serial = uint64_t;
  struct Run {
    wire::Psn first;
    uint32_t packets;
  };

  // Forgets all PSNs. The next to be sent is `oldest`.
  void clear(wire::Psn oldest);

  // The PSNs that are taken to be in the network, which RFC 6675 calls the pipe, and those that are not.
  [[nodiscard]] uint32_t pipe() const { return size_ - out_of_pipe(); }
  [[nodiscard]] uint32_t out_of_pipe() const { return lost_ + delivered_; }
  [[nodiscard]] bool contains(wire::Psn psn) const { return psn - oldest_ < size_; }
  // The responder has executed every request before this.
  [[nodiscard]] wire::Psn executed_end() const { return executed_end_; }
  [[nodiscard]] Serial last_sent() const { return last_sent_; }
  [[nodiscard]] Serial last_arrived() const { return std::max(last_delivered_, last_echo_); }

  // Sending.

  // Adds the next PSNs. No more than SendWindow::kSize may be in flight.
  void on_sent(uint32_t packets, bool awaits_response, bool is_retransmission);
  Serial on_probe_sent() { return ++last_sent_; }
  // The first run of consecutive lost PSNs.
  [[nodiscard]] std::optional<Run> first_lost() const;
  void on_retransmitted(Run run);

  // Feedback.

  void on_executed(wire::Psn end);
  // The responder has the request in its reorder buffer.
  void on_buffered(wire::Psn psn);
  void on_response(wire::Psn psn) { deliver(at(psn)); }
  void on_echo(Serial serial);
  // A packet has arrived twice, so its first copy was late and not lost. This raises the reordering
  // threshold.
  void on_duplicate() { reordering_ = std::min(2 * reordering_ + 2, kMaxReordering); }
  // Removes the PSNs before `oldest`, which are acknowledged.
  void retire(wire::Psn oldest);

  [[nodiscard]] bool needs_repair() const { return lost_ != 0 || may_have_lost(); }
  // Marks the PSNs that are now known to be lost. Returns how many of them were sent after `since`, and how
  // many were not.
  struct Losses {
    uint32_t recent, earlier;
  };
  Losses detect_losses(Serial since);
  // Returns the number of PSNs that were delivered since the last call.
  uint32_t take_deliveries() { return std::exchange(deliveries_, 0); }

 private:
  static constexpr uint32_t kMaxReordering = SendWindow::kSize / 2;

  enum class State : uint8_t {
    in_flight,
    lost,
    buffered,  // a read or an atomic that waits at the responder for an earlier request
    delivered,
  };
  struct Slot {
    Serial serial;
    State state;
    bool awaits_response;
    bool was_retransmitted;
    bool starts_request;
  };

  Slot& at(wire::Psn psn) { return slots_[psn.value() % slots_.size()]; }
  [[nodiscard]] const Slot& at(wire::Psn psn) const { return slots_[psn.value() % slots_.size()]; }
  [[nodiscard]] bool may_have_lost() const { return has_new_feedback_ && (delivered_ != 0 || suspects_gap_); }
  void set_state(Slot& slot, State state);
  void note_arrival(const Slot& slot);
  void deliver(Slot& slot);

  wire::Psn oldest_, executed_end_;
  uint32_t size_ = 0, lost_ = 0, delivered_ = 0;
  uint32_t deliveries_ = 0;
  uint32_t reordering_ = 0;        // by how many transmissions a packet may be overtaken
  bool has_new_feedback_ = false;  // an arrival or an echo was reported since the last scan for losses
  bool suspects_gap_ = false;      // an echo or a buffered request may show a gap that `delivered_` does not
  Serial last_sent_ = 0, last_delivered_ = 0, last_echo_ = 0;
  std::array<Slot, SendWindow::kSize> slots_{};
};

}  // namespace rdmapmd::transport
