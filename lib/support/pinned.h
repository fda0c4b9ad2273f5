#pragma once

namespace rdmapmd {

// The base of objects that others point to, and that therefore never move.
class Pinned {
 public:
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;

 protected:
  Pinned() = default;
  ~Pinned() = default;
};

}  // namespace rdmapmd
