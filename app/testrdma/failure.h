#pragma once

#include <fmt/format.h>
#include <rdmapmd.h>

#include <memory>
#include <stdexcept>

namespace testrdma {

// An error for the user, as one line that gives the cause and the remedy.
class Failure : public std::runtime_error {
 public:
  template <class... Args>
  explicit Failure(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// Throws Failure if one of the library's control calls has failed.
inline void check(int status) {
  if (status < 0) throw Failure("{}", rdmapmd_error());
}

template <class T>
T* check(T* handle) {
  check(handle == nullptr ? -1 : 0);
  return handle;
}

template <auto kDestroy>
struct Destroy {
  void operator()(auto* object) const { kDestroy(object); }
};

// A unique_ptr that frees its object with the function `kDestroy`.
template <class T, auto kDestroy>
using Owned = std::unique_ptr<T, Destroy<kDestroy>>;

}  // namespace testrdma
