#pragma once

namespace rdmapmd {

// The base of objects that others point to, and that therefore never move.
class NonMovable {
 public:
  NonMovable(const NonMovable&) = delete;
  NonMovable& operator=(const NonMovable&) = delete;

 protected:
  NonMovable() = default;
  ~NonMovable() = default;
};

}  // namespace rdmapmd
