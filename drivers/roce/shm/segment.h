#pragma once

#include <functional>
#include <memory>

#include "support/non_movable.h"

namespace rdmapmd::roce {

// Zeroed memory that one user's processes share, and that is freed with the last of them. It is a System V
// segment that is marked for removal at once. Unlike a file it leaves nothing behind, and unlike a memfd it
// can be attached while its other users are stopped.
class Segment : NonMovable {
 public:
  // Throws Failure.
  static std::unique_ptr<Segment> create(size_t size);
  // Attaches this user's first segment of this size whose id `is_wanted` accepts, or returns null.
  static std::unique_ptr<Segment> find(size_t size, const std::function<bool(int)>& is_wanted);

  Segment(int own_id, void* address) : id(own_id), address_(address) {}
  ~Segment();

  template <class T>
  [[nodiscard]] T& as() const {
    return *static_cast<T*>(address_);
  }

  const int id;

 private:
  void* address_;
};

}  // namespace rdmapmd::roce
