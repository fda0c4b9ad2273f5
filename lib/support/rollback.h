#pragma once

#include <utility>

#include "support/non_movable.h"

namespace rdmapmd {

// Takes a step back, unless the steps after it have succeeded too.
template <class Undo>
class Rollback : NonMovable {
 public:
  explicit Rollback(Undo undo) : undo_(std::move(undo)) {}
  // NOLINTNEXTLINE(bugprone-exception-escape): what it undoes has allocated, and it does not
  ~Rollback() {
    if (due_) undo_();
  }

  void cancel() { due_ = false; }

 private:
  Undo undo_;
  bool due_ = true;
};

}  // namespace rdmapmd
