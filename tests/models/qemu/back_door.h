// A test-only channel from the guest to a model, which no real card has. Through it a test takes over the
// model's cable and injects faults.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>

#include "models/block.h"
#include "models/corruption.h"

namespace rdmapmd::model {

// The shared state, which lies in one hugepage of the guest. The guest writes its page frame number to
// kRegister in config space, and the model has processed it when that write returns. Writing 0 reconnects the
// normal cable.
struct BackDoor {
  static constexpr unsigned kRegister = 0xf8;
  // A write here advances the model's clock by that many microseconds, in place of a sleep.
  static constexpr unsigned kSkipRegister = 0xfc;

  // A ring of frames with one producer and one consumer.
  class Frames {
   public:
    bool push(const Bytes& frame) {
      if (pushed_ - popped_ == slots_.size()) return false;
      Slot& slot = slots_[pushed_ % slots_.size()];
      slot.size = std::min(frame.size(), slot.bytes.size());
      std::copy_n(frame.begin(), slot.size, slot.bytes.begin());
      ++pushed_;
      return true;
    }

    std::optional<Bytes> pop() {
      if (pushed_ == popped_) return std::nullopt;
      const Slot& slot = slots_[popped_ % slots_.size()];
      Bytes frame(slot.bytes.begin(), slot.bytes.begin() + slot.size);
      ++popped_;
      return frame;
    }

   private:
    struct Slot {
      size_t size;
      std::array<uint8_t, 4344> bytes;
    };

    std::atomic<uint32_t> pushed_, popped_;
    std::array<Slot, 128> slots_;
  };

  Frames to_card, from_card;
  uint32_t srq_to_break;                 // the SRQN plus one, or 0 for none
  std::optional<Corruption> corruption;  // a new one, which the model takes
};

}  // namespace rdmapmd::model
