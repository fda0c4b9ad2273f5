#pragma once

#include <functional>
#include <memory>

#include "support/non_movable.h"

namespace rdmapmd::roce {

// Zeroed memory that a user's processes share, and that ends with the last of them. It is a System V segment
// that is removed as soon as it is made: unlike a file it leaves nothing behind, and unlike a memfd it can be
// joined while those who have it are stopped.
class Segment : NonMovable {
 public:
  // Throws Failure.
  static std::unique_ptr<Segment> create(size_t size);
  // The first of this user's that has the size and that `is_wanted` picks by its id, or null.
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
