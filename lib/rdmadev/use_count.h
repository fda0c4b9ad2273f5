// Counts of who uses an object, from which EBUSY and the device's limits follow.
#pragma once

#include <atomic>
#include <cstdint>

#include "support/non_movable.h"

namespace rdmapmd {

class UseCount {
 public:
  [[nodiscard]] uint32_t count() const { return count_; }

 private:
  friend class Use;
  std::atomic<uint32_t> count_{0};
};

// One use, for as long as this lives. Null is no use.
class Use : NonMovable {
 public:
  explicit Use(UseCount* usage) : usage_(usage) {
    if (usage_ != nullptr) ++usage_->count_;
  }
  ~Use() {
    if (usage_ != nullptr) --usage_->count_;
  }

 private:
  UseCount* usage_;
};

}  // namespace rdmapmd
