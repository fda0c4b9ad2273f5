// The random walk, first plainly and then with each allocation of each control call failing in turn.
#include "reliability/walk.h"

#include <fmt/format.h>
#include <fstream>
#include <regex>

#include "conformance/conformance.h"
#include "reliability/allocation_faults.h"
#include "support/connecting.h"
#include "support/require.h"
#include "support/resource_usage.h"
#include "support/seeds.h"
#include "support/short_run.h"

namespace rdmapmd::test {
namespace {

using Names = std::set<std::string>;

Names calls_of_the_api() {
  std::ifstream header(RDMAPMD_SOURCE "/lib/rdmadev/rdmapmd.h");
  const std::regex declaration(R"(^(?!static|typedef)\w.*\b(rdmapmd_\w+)\()");
  Names names;
  std::smatch match;
  for (std::string line; std::getline(header, line);)
    if (std::regex_search(line, match, declaration)) names.insert(match[1]);
  return names;
}

// Repeats a call, and lets one more allocation succeed each time, until none fails. Each failed attempt must
// leak nothing.
class AllocationSweep {
 public:
  int operator()(std::string_view name, const std::function<int()>& call) {
    persistent_ = !persistent_;
    uint64_t& first = resume_at_[name];
    for (uint64_t granted = std::exchange(first, 0), repeats = 0;;) {
      const auto before = resource_usage();
      std::optional<AllocationFaults> faults(std::in_place, granted, persistent_);
      const int error = call();
      const bool has_fired = faults->has_fired(), leaked_none = faults->live_blocks <= 0;
      faults.reset();
      if (!has_fired) return error;
      ++failures;
      // The call coped without the memory, as it may for a message that can be lost. The next call of this
      // name resumes at the next allocation.
      if (error != ENOMEM) return first = granted + 1, error;
      // A table that has grown may keep its capacity, but it must not grow with every attempt.
      const bool is_clean = leaked_none && resource_usage() == before;
      if (!is_clean && ++repeats > 8)
        throw std::runtime_error(fmt::format("{} leaks at allocation {}", name, granted));
      if (is_clean) ++granted, repeats = 0;
    }
  }

  uint64_t failures = 0;

 private:
  std::map<std::string_view, uint64_t> resume_at_;
  bool persistent_ = false;
};

class RandomWalks : public Conformance {
 protected:
  // Every call of the API must be made. In a long walk on the software adapter, which supports them all,
  // every call must also succeed at least once.
  void walk(unsigned walks, unsigned steps, const reference::Walk::Caller& caller) {
    connect();  // resolves the neighbour
    Names never_called = calls_of_the_api(), never_succeeded = never_called;
    uint64_t calls = 0, messages = 0;
    for (const uint64_t seed : seeds(walks)) {
      SCOPED_TRACE(testing::Message() << "seed " << seed);
      reference::Walk walk(*this, seed, caller);
      try {
        walk.run(steps);
      } catch (const std::exception& broken) {
        // The walk's objects cannot be destroyed safely now, so the process exits.
        ADD_FAILURE() << "after " << walk.calls << " calls: " << broken.what();
        fabric.reset();  // reports any rule that a card model saw broken
        std::fflush(nullptr);
        std::_Exit(EXIT_FAILURE);
      }
      for (const std::string_view name : walk.succeeded)
        never_succeeded.erase(std::string(name)), never_called.erase(std::string(name));
      for (const std::string_view name : walk.refused) never_called.erase(std::string(name));
      calls += walk.calls, messages += walk.messages;
    }
    EXPECT_EQ(never_called, (Names{"rdmapmd_error", "rdmapmd_open"}));
    if (a.info.driver == std::string_view("roce") && calls > 15'000) {
      EXPECT_EQ(never_succeeded,
                (Names{"rdmapmd_close", "rdmapmd_cm_set_path", "rdmapmd_error", "rdmapmd_open"}));
    }
    EXPECT_GT(messages, 20U);
    fmt::print("{} control calls, {} messages\n", calls, messages);
  }
};
RDMAPMD_FOR_EVERY_DRIVER(RandomWalks);

TEST_P(RandomWalks, AgreeWithTheModel) {
  walk(3, 5000, [](std::string_view /*name*/, const std::function<int()>& call) { return call(); });
}

TEST_P(RandomWalks, AgreeWithTheModelWhicheverAllocationFails) {
  AllocationSweep sweep;
  walk(is_short_run() ? 1 : 3, 2000, std::ref(sweep));
  EXPECT_GT(sweep.failures, 1000U);
  fmt::print("{} failed allocations\n", sweep.failures);
}

class AllocationFailures : public Conformance {};
RDMAPMD_FOR_EVERY_DRIVER(AllocationFailures);

TEST_P(AllocationFailures, InOpeningADeviceLeakNothing) {
  const std::string devargs = fabric->devargs(Side::a);
  AllocationSweep sweep;
  reopen([&] {
    for (int round = 0; round < 2; ++round) {
      rdmapmd_device* device = nullptr;
      rdmapmd_group* first = nullptr;
      EXPECT_EQ(sweep("open", [&] { return errno_of(device = rdmapmd_open(devargs.c_str())); }), 0)
          << rdmapmd_error();
      EXPECT_EQ(sweep("group", [&] { return errno_of(first = rdmapmd_create_group(device)); }), 0)
          << rdmapmd_error();
      const AllocationFaults none(0);
      EXPECT_TRUE(rdmapmd_destroy_group(first) == 0 && rdmapmd_close(device) == 0);
    }
  });
  fmt::print("{} failed allocations\n", sweep.failures);
  EXPECT_EQ(run(connect(), {.opcode = IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
}

// A poll cannot return an error, so it drops whatever it has no memory for. That may fail a connection that
// is being established.
TEST_P(AllocationFailures, InPollsEndInAnEventOrARetry) {
  const SocketAddress address(b.gid());
  listen_on(b.make_cm(), address);
  const Pair old = connect({.timeout = 14});
  for (uint64_t granted = 0, met = 1; met != 0; ++granted) {
    rdmapmd_cm* cm = connect_to(a.make_cm(), address, cm_param(a.make_qp()));
    post(old.a, {.id = granted, .opcode = IBV_WR_RDMA_WRITE});
    met = 0;
    for (int i = 0; i < 16; ++i) {
      fabric->pump();
      const AllocationFaults faults(granted);
      a.wake(), b.wake(), a.progress(), b.progress();
      met += faults.has_fired() ? 1 : 0;
    }
    until([&] {
      for (const rdmapmd_cm_event& event : b.cm_events()) {
        const rdmapmd_cm_param param = cm_param(b.make_qp());
        if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) rdmapmd_cm_accept(event.cm, &param);
      }
      return std::ranges::count(a.cm_events(), cm, &rdmapmd_cm_event::cm) != 0;
    });
    ASSERT_EQ(outcomes(a.cq, 1), Outcomes{{granted}});
  }
}

}  // namespace
}  // namespace rdmapmd::test
