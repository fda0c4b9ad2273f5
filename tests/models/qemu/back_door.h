// How a test in the guest takes hold of a model's cable, and asks it for faults.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>

#include "models/block.h"

namespace rdmapmd::model {

// It lies in one hugepage. The guest writes its page number to kRegister of config space, and the model has
// looked at it when that write returns. Writing 0 gives the cable back.
struct BackDoor {
  static constexpr unsigned kRegister = 0xf8;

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
  uint32_t srq_to_break;  // one more than its number
};

}  // namespace rdmapmd::model
