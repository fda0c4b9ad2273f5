#pragma once

#include <stdexcept>

namespace rdmapmd::test {

// For checkers that run outside a test's own function.
inline void require(bool holds, const char* promise) {
  if (!holds) throw std::runtime_error(promise);
}

}  // namespace rdmapmd::test
