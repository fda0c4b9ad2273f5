#pragma once

#include <stdexcept>

namespace rdmapmd::test {

// Throws unless `condition` holds. It is the assertion for checkers that cannot use GoogleTest's macros.
inline void require(bool condition, const char* rule) {
  if (!condition) throw std::runtime_error(rule);
}

}  // namespace rdmapmd::test
