// The conformance suite, which every driver must pass. It uses only the public API.
#pragma once

#include <gtest/gtest.h>
#include <rte_errno.h>

#include "support/emulation.h"
#include "support/two_nodes.h"

namespace rdmapmd::test {

// A driver configuration that the suite runs on. Its name is its column in doc/features.md.
struct Subject {
  const char* name;
  std::unique_ptr<Fabric> (*make_fabric)();
};

inline std::ostream& operator<<(std::ostream& out, const Subject& subject) { return out << subject.name; }

// Each program that links the suite defines this list.
std::vector<Subject> subjects();

class Conformance : public testing::TestWithParam<Subject>, protected TwoNodes {
 protected:
  Conformance() : TwoNodes(GetParam().make_fabric()) {}

  [[nodiscard]] bool has(unsigned flag) const { return (a.limits().device_cap_flags & flag) != 0; }
  [[nodiscard]] bool has_atomics() const { return a.limits().atomic_cap != IBV_ATOMIC_NONE; }
  [[nodiscard]] bool is_card() const { return rdmapmd_set_tap(b.group, nullptr, nullptr) == -EOPNOTSUPP; }
  bool has_sqd() {
    const ibv_qp_attr drain{.qp_state = IBV_QPS_SQD};
    return rdmapmd_modify_qp(connect().a, &drain, IBV_QP_STATE) != -EOPNOTSUPP;
  }
  // Returns false if creating a QP of this type fails with EOPNOTSUPP.
  bool has_qps_of(ibv_qp_type type) {
    rdmapmd_qp_init init = a.qp_init(nullptr, type);
    rdmapmd_qp* qp = a.try_make(init);
    return qp != nullptr ? a.destroy(qp) == 0 : rte_errno != EOPNOTSUPP;
  }
};

// A local ACK timeout of about 4 ms. A busy machine can cause extra retransmissions with it, so a test must
// not count on their number.
inline constexpr uint8_t kShortTimeout = 10;

}  // namespace rdmapmd::test

// These skip a test on an adapter that lacks a feature. The IB transport is that of InfiniBand and RoCE, as
// opposed to iWARP.
#define RDMAPMD_NEEDS(condition, what) \
  if (!(condition)) GTEST_SKIP() << "the adapter has no " << (what)
#define RDMAPMD_NEEDS_RNR() RDMAPMD_NEEDS(has(IBV_DEVICE_RC_RNR_NAK_GEN), "RNR retry")
#define RDMAPMD_NEEDS_ATOMICS() RDMAPMD_NEEDS(has_atomics(), "atomics")
#define RDMAPMD_NEEDS_IB_TRANSPORT(what) RDMAPMD_NEEDS(!a.is_iwarp(), what ", since it is iWARP")

// Instantiates a test suite once for each subject.
#define RDMAPMD_FOR_EVERY_DRIVER(Suite) \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(subjects()), testing::PrintToStringParamName())
