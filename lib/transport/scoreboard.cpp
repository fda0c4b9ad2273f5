#include "transport/scoreboard.h"

namespace rdmapmd::transport {

void Scoreboard::clear(wire::Psn oldest) {
  oldest_ = executed_end_ = oldest;
  size_ = lost_ = delivered_ = 0;
}

void Scoreboard::on_sent(uint32_t packets, bool awaits_response, bool is_retransmission) {
  for (uint32_t i = 0; i < packets; ++i)
    at(oldest_ + size_++) = {++last_sent_, State::in_flight, awaits_response, is_retransmission, i == 0};
}

std::optional<Scoreboard::Run> Scoreboard::first_lost() const {
  if (lost_ == 0) return std::nullopt;
  Run run{oldest_, 1};
  while (at(run.first).state != State::lost) run.first += 1;
  while (run.packets < lost_ && at(run.first + run.packets).state == State::lost) ++run.packets;
  return run;
}

void Scoreboard::on_retransmitted(Run run) {
  for (uint32_t i = 0; i < run.packets; ++i) {
    Slot& slot = at(run.first + i);
    set_state(slot, State::in_flight);
    slot.serial = ++last_sent_;
    slot.was_retransmitted = true;
    slot.starts_request = i == 0;
  }
}

// The response to a buffered read or atomic is sent only when the request executes. So its PSN gets a new
// serial number, or the packets that arrived meanwhile would mark it as lost.
void Scoreboard::on_executed(wire::Psn end) {
  if (end - oldest_ <= executed_end_ - oldest_) return;
  for (wire::Psn psn = std::exchange(executed_end_, end); psn != end && contains(psn); psn += 1) {
    Slot& slot = at(psn);
    if (!slot.awaits_response) {
      deliver(slot);
    } else if (slot.state == State::buffered) {
      set_state(slot, State::in_flight);
      slot.serial = last_arrived();
    }
  }
}

void Scoreboard::on_buffered(wire::Psn psn) {
  if (!contains(psn)) return;
  Slot& slot = at(psn);
  if (!slot.awaits_response) return deliver(slot);
  if (slot.state >= State::buffered || psn - oldest_ < executed_end_ - oldest_) return;
  note_arrival(slot);
  set_state(slot, State::buffered);
  suspects_gap_ = true;
}

// The responder drops a buffered request that gets an RNR NAK. So if its expected PSN is marked as buffered
// or delivered, the mark is out of date: the responder would have executed that request if it still had it.
void Scoreboard::on_echo(Serial serial) {
  if (serial <= last_echo_ || serial > last_sent_) return;
  last_echo_ = serial;
  has_new_feedback_ = suspects_gap_ = true;
  if (contains(executed_end_) && at(executed_end_).state >= State::buffered)
    set_state(at(executed_end_), State::in_flight);
}

void Scoreboard::retire(wire::Psn oldest) {
  if (executed_end_ - oldest_ < oldest - oldest_) executed_end_ = oldest;
  for (; size_ != 0 && oldest_ != oldest; --size_, oldest_ += 1) {
    deliver(at(oldest_));
    set_state(at(oldest_), State::in_flight);
  }
  oldest_ = oldest;
}

Scoreboard::Losses Scoreboard::detect_losses(Serial since) {
  Losses losses{};
  if (!may_have_lost()) return losses;
  has_new_feedback_ = suspects_gap_ = false;
  bool request_is_lost = false;
  for (uint32_t index = 0; index < size_; ++index) {
    Slot& slot = at(oldest_ + index);
    const bool is_lost = slot.state == State::in_flight &&
                         (slot.serial + reordering_ < last_delivered_ || slot.serial < last_echo_);
    if (is_lost) set_state(slot, State::lost);
    // If a read's first responses are all missing, perhaps only its request was lost. So they count as one
    // loss.
    if (is_lost && (slot.starts_request || !request_is_lost))
      ++(slot.serial > since ? losses.recent : losses.earlier);
    request_is_lost = slot.state == State::lost && (slot.starts_request || request_is_lost);
  }
  if (lost_ != 0) reordering_ -= (reordering_ + 7) / 8;
  return losses;
}

void Scoreboard::set_state(Slot& slot, State state) {
  lost_ += (state == State::lost ? 1U : 0U) - (slot.state == State::lost ? 1U : 0U);
  delivered_ += (state == State::delivered ? 1U : 0U) - (slot.state == State::delivered ? 1U : 0U);
  slot.state = state;
}

void Scoreboard::note_arrival(const Slot& slot) {
  if (!slot.was_retransmitted) last_delivered_ = std::max(last_delivered_, slot.serial);
  has_new_feedback_ = true;
}

void Scoreboard::deliver(Slot& slot) {
  if (slot.state == State::delivered) return;
  note_arrival(slot);
  set_state(slot, State::delivered);
  ++deliveries_;
}

}  // namespace rdmapmd::transport
