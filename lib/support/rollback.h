#pragma once

#include <utility>

#include "support/non_movable.h"

namespace rdmapmd {

// A scope guard: it undoes a step at the end of the scope, unless cancel() says that the later steps
// succeeded.
template <class Undo>
class Rollback : NonMovable {
 public:
  explicit Rollback(Undo undo) : undo_(std::move(undo)) {}
  // NOLINTNEXTLINE(bugprone-exception-escape): an undo only frees, so it does not throw
  ~Rollback() {
    if (due_) undo_();
  }

  void cancel() { due_ = false; }

 private:
  Undo undo_;
  bool due_ = true;
};

}  // namespace rdmapmd
