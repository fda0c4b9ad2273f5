// The suite that every driver must pass. It uses the public API alone.
#pragma once

#include <gtest/gtest.h>

#include "support/two_nodes.h"

namespace rdmapmd::test {

struct Subject {
  const char* name;
  std::unique_ptr<Fabric> (*make_fabric)();
};

inline std::ostream& operator<<(std::ostream& out, const Subject& subject) { return out << subject.name; }

// Each program that runs the suite has its own.
std::vector<Subject> subjects();

class Conformance : public testing::TestWithParam<Subject>, protected TwoNodes {
 protected:
  Conformance() : TwoNodes(GetParam().make_fabric()) {}
};

// Short enough to wait for. A test that uses it does not count retries, since a busy machine adds some.
inline constexpr uint8_t kShortTimeout = 10;

}  // namespace rdmapmd::test

#define RDMAPMD_FOR_EVERY_DRIVER(Suite) \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(subjects()), testing::PrintToStringParamName())
