// Lets a test leave work out of CI's short run. The full run does all of it.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>

namespace rdmapmd::test {

inline bool is_short_run() {
  const char* setting = std::getenv("RDMAPMD_SHORT");
  return setting != nullptr && *setting != '\0';
}

// A long repetition is several times slower under ASan, and the short run has done all of it in the plain
// build.
inline bool is_short_sanitized_run() {
#ifdef __SANITIZE_ADDRESS__
  return is_short_run();
#else
  return false;
#endif
}

}  // namespace rdmapmd::test

#define RDMAPMD_SKIP_IF_SHORT_AND_SANITIZED(reason) \
  if (is_short_sanitized_run()) GTEST_SKIP() << "the short run does this only without ASan: " << (reason)
