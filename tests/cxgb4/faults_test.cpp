// Failures of the card, at each step of bring-up and during traffic.
#include "t6_pair.h"

namespace rdmapmd::test {
namespace {

constexpr std::array kNames{"initialised", "cold", "unconfigured", "memfree"};

class T6BringUp : public testing::TestWithParam<int> {
 protected:
  CardFabric fabric{
      model::t6::Options{
          .mac = kColdT6.mac,
          .initialised = GetParam() == 0,
          .has_configuration_in_flash = GetParam() != 2,
          .adjust = [](model::t6::Capabilities& all) { all.hma_mebibytes = GetParam() == 3 ? 1 : 0; }},
      kInitialisedT6};
  model::PciSlot& slot = fabric.slot(Side::a);
};
INSTANTIATE_TEST_SUITE_P(, T6BringUp, testing::Range(0, 4),
                         [](const auto& each) { return kNames.at(static_cast<size_t>(each.param)); });

TEST_P(T6BringUp, UnwindsFromEachCommandThatFails) {
  EXPECT_GT(fail_each_step(fabric, slot.card.fail_after, "the card refuses", true), 40U);
}

TEST_P(T6BringUp, GivesUpOnEachCommandThatHangs) {
  EXPECT_GT(fail_each_step(fabric, slot.card.hang_after, "got no answer in 10 s", false), 40U);
}

TEST_P(T6BringUp, UnwindsFromEachMappingThatFails) {
  EXPECT_GT(fail_each_step(fabric, slot.fail_map_after, "IOMMU", true), 0U);
}

TEST_P(T6BringUp, ShutsDownWhicheverCommandFails) { fail_each_step_of_closing(fabric); }

TEST_P(T6BringUp, RefusesAPortThatItLacksAndAnUnknownDevarg) {
  for (const char* more : {",port=2", ",combine=2", ",roce=2"})
    EXPECT_EQ(errno_of(rdmapmd_open((fabric.devargs(Side::a) + more).c_str())), EINVAL) << more;
  EXPECT_TRUE(slot.card.is_shut_down());
}

class T6Faults : public T6Pair {
 protected:
  void expect_device_fatal_after(const std::function<void()>& fault) {
    const Pair pair = connect();
    const Pair on_srq = connect({a.make_qp(a.make_srq(4)), b.make_qp()});
    post_recv(pair.a, 1);
    post_recv(pair.b, 1, {to.all()});
    stall(pair);
    fault();
    EXPECT_EQ(outcomes(a.cq, 2), (Outcomes{{0, IBV_WC_WR_FLUSH_ERR}, {1, IBV_WC_WR_FLUSH_ERR}}));
    const Events events = a.events();
    ASSERT_EQ(events.size(), 2U);
    EXPECT_EQ(std::tuple(events[0].type, events[1].element), std::tuple(IBV_EVENT_DEVICE_FATAL, on_srq.a));
    EXPECT_EQ(std::ranges::count(a.cm_events(), -EIO, &rdmapmd_cm_event::status), 2);
    EXPECT_FALSE(card(Side::a).is_bus_master());
    EXPECT_EQ(errno_of(rdmapmd_create_group(a.device)), EIO);
    cable().set_filter(Side::a, nullptr);
    std::destroy_at(&a);
    std::construct_at(&a, fabric->devargs(Side::a));
    EXPECT_EQ(run(connect(), {.opcode = IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
  }
};

TEST_F(T6Faults, AFatalFirmwareErrorFlushesEveryQp) {
  expect_device_fatal_after([this] { card(Side::a).crashed = true; });
}

TEST_F(T6Faults, AHungControlWrFlushesEveryQp) {
  expect_device_fatal_after([this] {
    card(Side::a).hang_after = 0;
    EXPECT_ANY_THROW(a.make_cq(8));
  });
}

TEST_F(T6Faults, AFailedAssertionOfTheFirmwareFlushesEveryQp) {
  expect_device_fatal_after([this] {
    card(Side::a).asserts = true;
    EXPECT_ANY_THROW(a.make_group());
    EXPECT_TRUE(error_has("failed assertion")) << rdmapmd_error();
  });
}

TEST_F(T6Faults, AnObjectThatTheCardRefusesLeavesItWorking) {
  std::optional<unsigned>& fault = card(Side::a).fail_after;
  for (const auto& make : std::vector<std::function<void()>>{
           [&] { a.make_group(); }, [&] { a.make_cq(8); }, [&] { a.make_srq(8); }, [&] { a.make_buffer(8); },
           [&] { a.make_qp(); }}) {
    fault = 0;
    EXPECT_ANY_THROW(make());
    EXPECT_TRUE(error_has("the card refuses")) << rdmapmd_error();
    make();
  }
  EXPECT_EQ(run(connect(), {.opcode = IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
}

TEST_F(T6Faults, ACqOverrunFailsItsQps) {
  rdmapmd_qp_init init = b.qp_init();
  init.recv_cq = b.make_cq(2);
  const Pair pair = connect({a.make_qp(), b.make_qp(init)});
  for (uint64_t id = 0; id < 100; ++id) post_recv(pair.b, id), post(pair.a, {.flags = 0});
  settle();
  EXPECT_EQ(outcomes(init.recv_cq, 100).back().status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(b.events(), (Events{{IBV_EVENT_CQ_ERR, init.recv_cq}, {IBV_EVENT_QP_FATAL, pair.b}}));
}

TEST_F(T6Faults, LinkChangesRaisePortEvents) {
  for (const bool up : {false, true}) {
    card(Side::a).set_link(up);
    EXPECT_EQ(a.events(), (Events{{up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR}}));
  }
}

TEST_F(T6Faults, ANewTransceiverGetsALink) {
  card(Side::a).change_module();
  EXPECT_EQ(a.events(), Events{{IBV_EVENT_PORT_ERR}});
  static_cast<CardFabric&>(*fabric).wait(card(Side::a).capabilities.link_time);
  EXPECT_EQ(a.events(), Events{{IBV_EVENT_PORT_ACTIVE}});
}

}  // namespace
}  // namespace rdmapmd::test
