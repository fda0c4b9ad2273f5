// Failures of the card, at each step of bring-up and shutdown, and during traffic.
#include "cards.h"

namespace rdmapmd::test {
namespace {

class BringUp : public testing::TestWithParam<CardType> {
 protected:
  const std::unique_ptr<CardFabric> made = GetParam().make(",vlan=5");
  CardFabric& fabric = *made;
  model::PciSlot& slot = fabric.slot(Side::a);
};
RDMAPMD_FOR_CARDS(BringUp, kPro, kPlain, kMlx4Ib, kLx, kEx, kCx4, kCx6, kCx6Vf);

TEST_P(BringUp, UnwindsFromEachCommandThatFails) {
  // When mlx5's MANAGE_PAGES fails, the error is that of the command which waited for the pages.
  const char* const cause = GetParam().mlx5 ? "failed with status" : "an internal error";
  EXPECT_GT(fail_each_step(fabric, slot.card.fail_after, cause, true), 40U);
  EXPECT_TRUE(slot.card.is_shut_down());
}

TEST_P(BringUp, TimesOutOnEachCommandThatHangs) {
  EXPECT_GT(fail_each_step(fabric, slot.card.hang_after, "got no answer in 60 s", false), 40U);
}

TEST_P(BringUp, UnwindsFromEachMappingThatFails) {
  EXPECT_GT(fail_each_step(fabric, slot.fail_map_after, "IOMMU", true), GetParam().mlx5 ? 0U : 2U);
}

TEST_P(BringUp, UnwindsWhenMemoryRunsOut) {
  fabric.without_memory(
      [this] { EXPECT_EQ(errno_of(rdmapmd_open((fabric.devargs(Side::a)).c_str())), ENOMEM); });
  EXPECT_TRUE(slot.card.is_shut_down());
}

TEST_P(BringUp, ShutsDownWhicheverCommandFails) { fail_each_step_of_closing(fabric); }

class Faults : public EachCardType {
 protected:
  void expect_flush_after(const std::function<void()>& fault) {
    rdmapmd_srq* srq = a.make_srq(4);
    const Pair pair = connect();
    const Pair on_srq = connect({a.make_qp(srq), b.make_qp()});
    const Buffer& from = a.make_buffer(100'000);
    post_recv(pair.a, 1, {from.all()});
    post_recv(pair.b, 1, {b.make_buffer(100'000).all()});
    cable().script(Side::a, {pass, pass}, lose);
    post(pair.a, {.id = 2, .sg_list = {from.all()}, .flags = 0});
    post(pair.a, {.id = 3});
    settle();
    rdmapmd_req_notify_cq(a.cq, 0);
    fault();

    constexpr auto kFlushed = IBV_WC_WR_FLUSH_ERR;
    EXPECT_EQ(outcomes(a.cq, 3), (Outcomes{{2, kFlushed}, {3, kFlushed}, {1, kFlushed}}));
    const Events events = a.events();
    ASSERT_EQ(events.size(), 2U);
    EXPECT_EQ(events[0].type, IBV_EVENT_DEVICE_FATAL);
    EXPECT_EQ(events[1], (Event{IBV_EVENT_QP_LAST_WQE_REACHED, on_srq.a}));
    void* context = nullptr;
    EXPECT_EQ(rdmapmd_poll_notifications(a.group, &context, 1), 1);
    EXPECT_EQ(state_of(pair.a), IBV_QPS_ERR);
    EXPECT_EQ(run(pair, {}), kFlushed);
    EXPECT_FALSE(card(Side::a).is_bus_master());
    EXPECT_EQ(errno_of(rdmapmd_create_group(a.device)), EIO);
  }

  void expect_to_work_when_opened_again() {
    cable().release(Side::a);
    std::destroy_at(&a);
    EXPECT_TRUE(cards().slot(Side::a).mappings.empty());
    std::construct_at(&a, fabric->devargs(Side::a));
    if (a.is_infiniband()) cards().manager(Side::a).activate();
    EXPECT_EQ(run(connect(), {.opcode = IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
  }
};
RDMAPMD_FOR_CARDS(Faults, kPro, kMlx4Ib, kLx, kCx4, kCx6Vf);

TEST_P(Faults, ACatastrophicErrorFlushesAllWrs) {
  expect_flush_after([this] { card(Side::a).crashed = true; });
  EXPECT_TRUE(error_has(GetParam().mlx5 ? "its firmware reports" : "fatal error 0xdead0001"))
      << rdmapmd_error();
  expect_to_work_when_opened_again();
}

TEST_P(Faults, ACommandTimeoutFlushesAllWrs) {
  expect_flush_after([this] {
    card(Side::a).hang_after = 0;
    ibv_port_attr port{};
    EXPECT_EQ(rdmapmd_query_port(a.device, 1, &port), -EIO);
  });
  EXPECT_TRUE(error_has(GetParam().mlx5         ? "QUERY_VPORT_STATE got no answer"
                        : GetParam().infiniband ? "MAD_IFC got no answer"
                                                : "QUERY_PORT got no answer"))
      << rdmapmd_error();
  expect_to_work_when_opened_again();
}

TEST_P(Faults, AFailedCreateCommandLeavesTheCardWorking) {
  const ibv_gid group = a.multicast_gid();
  rdmapmd_qp* member = a.make_ud_qp();
  std::vector<std::function<void()>> creators{
      [&] { a.make_group(); }, [&] { a.make_cq(8); },
      [&] { a.make_srq(8); },  [&] { a.make_buffer(8); },
      [&] { a.make_ud_qp(); }, [&] { check(rdmapmd_attach_mcast(member, &group)); }};
  if (a.limits().max_mw != 0) creators.emplace_back([&] { a.make_mw(IBV_MW_TYPE_2); });
  std::optional<unsigned>& fault = card(Side::a).fail_after;
  for (const auto& make : creators) {
    unsigned failures = 0;
    for (; fault.reset(), failures < 20; ++failures) try {
        fault = failures;
        make();
        break;
      } catch (const std::runtime_error&) {
        EXPECT_TRUE(error_has("an internal error")) << rdmapmd_error();
      }
    EXPECT_GT(failures, 0U);
    EXPECT_TRUE(std::exchange(fault, std::nullopt).has_value());
  }
  EXPECT_EQ(rdmapmd_detach_mcast(member, &group), 0);
  EXPECT_EQ(run(connect(), {.opcode = IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
}

}  // namespace

}  // namespace rdmapmd::test
