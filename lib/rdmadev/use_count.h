// Reference counts of objects. They decide EBUSY on destruction, and enforce the device's limits.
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

// Holds one reference on a UseCount for its own lifetime. With a null pointer it holds none.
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
