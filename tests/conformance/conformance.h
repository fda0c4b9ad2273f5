// The suite that every driver must pass. It uses the public API alone.
#pragma once

#include <gtest/gtest.h>
#include <rte_errno.h>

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

  [[nodiscard]] bool has(unsigned flag) const { return (a.limits().device_cap_flags & flag) != 0; }
  [[nodiscard]] bool has_atomics() const { return a.limits().atomic_cap != IBV_ATOMIC_NONE; }
  [[nodiscard]] bool is_card() const { return rdmapmd_set_tap(b.group, nullptr, nullptr) == -EOPNOTSUPP; }
  // False where it is refused as not supported.
  bool has_qps_of(ibv_qp_type type) {
    rdmapmd_qp_init init = a.qp_init(nullptr, type);
    rdmapmd_qp* qp = a.try_make(init);
    return qp != nullptr ? a.destroy(qp) == 0 : rte_errno != EOPNOTSUPP;
  }
};

// Short enough to wait for. A test that uses it does not count retries, since a busy machine adds some.
inline constexpr uint8_t kShortTimeout = 10;

}  // namespace rdmapmd::test

#define RDMAPMD_NEEDS(condition, what) \
  if (!(condition)) GTEST_SKIP() << "the adapter has no " << (what)
#define RDMAPMD_NEEDS_RNR() RDMAPMD_NEEDS(has(IBV_DEVICE_RC_RNR_NAK_GEN), "RNR retry")
#define RDMAPMD_NEEDS_ATOMICS() RDMAPMD_NEEDS(has_atomics(), "atomics")
#define RDMAPMD_NEEDS_INFINIBANDS(what) RDMAPMD_NEEDS(!a.is_iwarp(), what " of InfiniBand's transport")

#define RDMAPMD_FOR_EVERY_DRIVER(Suite) \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(subjects()), testing::PrintToStringParamName())
