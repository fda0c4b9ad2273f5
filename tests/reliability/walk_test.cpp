// The random walk, as it is and with each allocation of each control call failing in turn.
#include "reliability/walk.h"

#include <fmt/format.h>
#include <fstream>
#include <regex>

#include "conformance/conformance.h"
#include "reliability/shortage.h"
#include "support/connecting.h"
#include "support/holdings.h"
#include "support/require.h"
#include "support/seeds.h"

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

// Repeats a call, with one more allocation granted each time, until it needs no more.
class Starver {
 public:
  int operator()(std::string_view name, const std::function<int()>& call) {
    lasts_ = !lasts_;
    uint64_t& first = firsts_[name];
    for (uint64_t granted = std::exchange(first, 0), repeats = 0;;) {
      const auto before = holdings();
      std::optional<Shortage> shortage(std::in_place, granted, lasts_);
      const int error = call();
      const bool was_met = shortage->was_met(), kept_none = shortage->kept <= 0;
      shortage.reset();
      if (!was_met) return error;
      ++failures;
      // It has done without, as it may for a message that can be lost. Its next call goes on from here.
      if (error != ENOMEM) return first = granted + 1, error;
      // A table that has grown keeps its room, but does not grow with each try.
      const bool is_clean = kept_none && holdings() == before;
      if (!is_clean && ++repeats > 8)
        throw std::runtime_error(fmt::format("{} leaks at allocation {}", name, granted));
      if (is_clean) ++granted, repeats = 0;
    }
  }

  uint64_t failures = 0;

 private:
  std::map<std::string_view, uint64_t> firsts_;
  bool lasts_ = false;
};

class Walks : public Conformance {
 protected:
  // Each call is made. In a long walk on the software adapter, which has them all, each also succeeds.
  void walk(unsigned steps, const reference::Walk::Caller& caller) {
    connect();  // so that the neighbour is known
    Names unmade = calls_of_the_api(), never_right = unmade;
    uint64_t calls = 0, messages = 0;
    for (const uint64_t seed : seeds(3)) {
      SCOPED_TRACE(testing::Message() << "seed " << seed);
      reference::Walk walk(*this, seed, caller);
      try {
        walk.run(steps);
      } catch (const std::exception& broken) {
        // What the walk has made is in no state to be destroyed.
        ADD_FAILURE() << "after " << walk.calls << " calls: " << broken.what();
        fabric.reset();  // for the complaints of a model
        std::fflush(nullptr);
        std::_Exit(EXIT_FAILURE);
      }
      for (const std::string_view name : walk.succeeded)
        never_right.erase(std::string(name)), unmade.erase(std::string(name));
      for (const std::string_view name : walk.refused) unmade.erase(std::string(name));
      calls += walk.calls, messages += walk.messages;
    }
    EXPECT_EQ(unmade, (Names{"rdmapmd_error", "rdmapmd_open"}));
    if (a.info.driver == std::string_view("roce") && calls > 15'000) {
      EXPECT_EQ(never_right,
                (Names{"rdmapmd_close", "rdmapmd_cm_set_path", "rdmapmd_error", "rdmapmd_open"}));
    }
    EXPECT_GT(messages, 20U);
    fmt::print("{} control calls, {} messages\n", calls, messages);
  }
};
RDMAPMD_FOR_EVERY_DRIVER(Walks);

TEST_P(Walks, AgreeWithTheModel) {
  walk(5000, [](std::string_view /*name*/, const std::function<int()>& call) { return call(); });
}

TEST_P(Walks, AgreeWithItWhicheverAllocationFails) {
  Starver starver;
  walk(2000, std::ref(starver));
  EXPECT_GT(starver.failures, 1000U);
  fmt::print("{} failed allocations\n", starver.failures);
}

class Shortages : public Conformance {};
RDMAPMD_FOR_EVERY_DRIVER(Shortages);

TEST_P(Shortages, LeaveNothingOfADeviceThatCannotOpen) {
  const std::string devargs = fabric->devargs(Side::a);
  Starver starver;
  reopen([&] {
    for (int round = 0; round < 2; ++round) {
      rdmapmd_device* device = nullptr;
      rdmapmd_group* first = nullptr;
      EXPECT_EQ(starver("open", [&] { return refusal(device = rdmapmd_open(devargs.c_str())); }), 0)
          << rdmapmd_error();
      EXPECT_EQ(starver("group", [&] { return refusal(first = rdmapmd_create_group(device)); }), 0)
          << rdmapmd_error();
      const Shortage none(0);
      EXPECT_TRUE(rdmapmd_destroy_group(first) == 0 && rdmapmd_close(device) == 0);
    }
  });
  fmt::print("{} failed allocations\n", starver.failures);
  EXPECT_EQ(run(connect(), {.opcode = IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
}

// A poll has no way to fail, so it loses what it has no memory for. That may end a connection that is being
// made.
TEST_P(Shortages, InPollsEndInAnEventOrARetry) {
  const SocketAddress address(b.gid());
  listen_on(b.make_cm(), address);
  const Pair old = connect({.timeout = 14});
  for (uint64_t granted = 0, met = 1; met != 0; ++granted) {
    rdmapmd_cm* cm = dial(a.make_cm(), address, offer(a.make_qp()));
    post(old.a, {.id = granted, .opcode = IBV_WR_RDMA_WRITE});
    met = 0;
    for (int i = 0; i < 16; ++i) {
      fabric->pump();
      const Shortage shortage(granted);
      a.wake(), b.wake(), a.progress(), b.progress();
      met += shortage.was_met() ? 1 : 0;
    }
    until([&] {
      for (const rdmapmd_cm_event& event : b.cm_events()) {
        const rdmapmd_cm_param param = offer(b.make_qp());
        if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) rdmapmd_cm_accept(event.cm, &param);
      }
      return std::ranges::count(a.cm_events(), cm, &rdmapmd_cm_event::cm) != 0;
    });
    ASSERT_EQ(outcomes(a.cq, 1), Outcomes{{granted}});
  }
}

}  // namespace
}  // namespace rdmapmd::test
