// What the firmware of a ConnectX-3 may ask of its driver, or refuse it.
#include "cards.h"
#include "models/connectx3/card.h"
#include "models/connectx3/hca.h"

namespace rdmapmd::test {
namespace {

constexpr model::Profile kSmall;

model::connectx3::Hca& hca_of(TwoNodes& nodes, Side side) {
  return static_cast<model::connectx3::Card&>(static_cast<CardFabric&>(*nodes.fabric).slot(side).card).hca();
}

void expect_a_write_to_work(TwoNodes& nodes) {
  EXPECT_EQ(nodes.run(nodes.connect(), {.opcode = IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
}

// Opens a VPI port whose firmware suggests the link layer that its cable does not have.
ibv_port_attr open_against_suggestion(bool ethernet_cable, const Adjust& adjust) {
  const model::connectx3::Options options{.mac = {2, 0, 0, 0, 1, 1},
                                          .infiniband = true,
                                          .profile = kSmall,
                                          .adjust =
                                              [&](Capabilities& caps) {
                                                caps.suggests_ethernet = !ethernet_cable;
                                                adjust(caps);
                                              },
                                          .vpi_cable_is_ethernet = ethernet_cable};
  const CardFabric fabric(options, options, "wait=0,qps=256", 0);
  return Node(fabric.devargs(Side::a)).port();
}

TEST(Firmware, ASensedCableOverridesTheSuggestedLinkLayer) {
  for (const bool ethernet : {false, true}) {
    const ibv_port_attr port =
        open_against_suggestion(ethernet, [](Capabilities& caps) { caps.senses_ports = true; });
    EXPECT_EQ(port.link_layer, ethernet ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND);
    EXPECT_NE(port.state, IBV_PORT_DOWN);
  }
}

TEST(Firmware, TheSuggestedLinkLayerHoldsWhereNoCableIsSensed) {
  for (const bool refuses : {false, true})
    for (const bool ethernet : {false, true}) {
      const ibv_port_attr port = open_against_suggestion(ethernet, [=](Capabilities& caps) {
        caps.senses_ports = caps.refuses_optional_commands = refuses;
      });
      EXPECT_EQ(port.link_layer, ethernet ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET);
    }
}

TEST(Firmware, MayRefuseWhatLinuxGoesOnWithout) {
  for (const CardType& type : {kPro, kMlx4Ib}) {
    TwoNodes nodes(type.make({model::Profile::Kind::real},
                             [](Capabilities& caps) { caps.refuses_optional_commands = true; }));
    expect_a_write_to_work(nodes);
  }
}

TEST(Firmware, OfASecureHostAnswersTheSmItselfAndReportsTheChanges) {
  using Manager = model::SubnetManager;
  TwoNodes nodes(
      kMlx4Ib.make({model::Profile::Kind::real}, [](Capabilities& caps) { caps.is_secure_host = true; }));
  expect_a_write_to_work(nodes);
  Manager& manager = static_cast<CardFabric&>(*nodes.fabric).manager(Side::b);
  constexpr model::Field kLid{16, 2}, kState{32, 1}, kClientReregister{51, 1, 7};
  manager.get_or_set(
      Manager::kPortInfo,
      manager.get_or_set(Manager::kPortInfo).set(kState, 0).set(kLid, 77).set(kClientReregister, 1));
  nodes.settle();
  EXPECT_EQ(nodes.b.events(), (Events{{IBV_EVENT_LID_CHANGE}, {IBV_EVENT_CLIENT_REREGISTER}}));
}

TEST(Firmware, WithFewEqsLimitsThePollGroups) {
  const auto fabric =
      kMlx4Ib.make(kSmall, [](Capabilities& caps) { caps.log_eqs = 5, caps.reserved_uars = 7; });
  EXPECT_EQ(errno_of(rdmapmd_open((fabric->devargs(Side::a) + ",groups=4").c_str())), EINVAL);
  EXPECT_TRUE(error_has("EQs for 3")) << rdmapmd_error();
  Node node(fabric->devargs(Side::a));
  ASSERT_EQ(node.info.max_groups, 3U);
  node.make_group(), node.make_group();
}

TEST(Firmware, WithoutBlueFlameRefusesItsDevarg) {
  const auto fabric = kPro.make(kSmall, [](Capabilities& caps) { caps.log_blue_flame_bytes = 0; });
  EXPECT_EQ(errno_of(rdmapmd_open((fabric->devargs(Side::a) + ",blueflame=1").c_str())), EINVAL);
  EXPECT_TRUE(error_has("no BlueFlame")) << rdmapmd_error();
}

TEST(Firmware, GetsItsOwnQpsAttachedAndDetachedOnRequest) {
  constexpr uint16_t kAddToMcg = 0x26;
  constexpr uint32_t kEthernet = 1;
  constexpr model::Field kProtocol{4, 1, 6}, kRemoves{4, 1, 0, 1}, kCount{5, 3};
  TwoNodes nodes(kPro.make(kSmall));
  auto& hca = hca_of(nodes, Side::a);
  const wire::Address group{{0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0x80, 0xc2, 0, 0, 0x0e}};
  model::Block entry = model::Block(40).set(kProtocol, kEthernet).set(kCount, 2).put(16, group);
  hca.request_operation(kAddToMcg, entry.set({32, 4}, 5).set({36, 4}, 6));
  hca.request_operation(kAddToMcg + 1, entry);
  nodes.settle();
  EXPECT_EQ(hca.members_of(group, kEthernet), (std::vector{5U, 6U}));
  hca.request_operation(kAddToMcg, entry.set(kRemoves, 1).set(kCount, 1));
  nodes.settle();
  EXPECT_EQ(hca.members_of(group, kEthernet), std::vector{6U});
  EXPECT_EQ(hca.operation_results, (std::vector<uint32_t>{0, EINVAL, 0}));
}

TEST(Firmware, WarningsOfHeatAndOfBadCablesAreCounted) {
  using model::mellanox::Event;
  TwoNodes nodes(kPro.make({model::Profile::Kind::real}));
  hca_of(nodes, Side::a).raise(Event::fatal_warning, model::Block(32).set({4, 2}, 107).set({6, 2}, 105));
  for (const unsigned subtype : {1U, 2U})
    hca_of(nodes, Side::a)
        .raise(Event::recoverable_error, model::Block(32).set({3, 1}, subtype).set({7, 1}, 1));
  nodes.settle();
  EXPECT_EQ(nodes.a.xstat("temperature_warnings"), 1U);
  EXPECT_EQ(nodes.a.xstat("cable_warnings"), 2U);
  EXPECT_EQ(nodes.a.events(), Events{});
}

// The card's own reset clears its payload size, which VFIO lets no driver write.
TEST(PciePayload, IsRestoredOrElseMadeSafe) {
  for (const bool restores : {true, false}) {
    auto fabric = kPro.make(kSmall, [](Capabilities& caps) { caps.slot_payload_bytes = 256; });
    model::PciSlot& slot = fabric->slot(Side::a);
    slot.restores_config_on_close = restores;
    TwoNodes nodes(std::move(fabric));
    expect_a_write_to_work(nodes);
    const uint32_t control = slot.card.read_config(model::Function::kExpressCapability + 8, 2);
    EXPECT_EQ(std::pair(128U << (control >> 5 & 7), 128U << (control >> 12 & 7)),
              restores ? std::pair(256U, 512U) : std::pair(128U, 128U));
  }
}

}  // namespace

}  // namespace rdmapmd::test
