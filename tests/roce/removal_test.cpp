// Ports that are hot-unplugged, or closed by the application, while a device is open on them.
#include <dlfcn.h>
#include <rte_dev.h>
#include <rte_ethdev.h>
#include <rte_malloc.h>

#include <thread>

#include "roce.h"
#include "support/connecting.h"

// A PMD calls these to raise an ethdev event. Distributions do not ship their header.
extern "C" {
rte_eth_dev* rte_eth_dev_allocated(const char* name);
int rte_eth_dev_callback_process(rte_eth_dev* dev, rte_eth_event_type event, void* details);
}

// net_ring drops nothing, so this override adds the drop counters that a NIC would have.
namespace {
uint64_t nic_drops = 0;
}  // namespace

int rte_eth_stats_get(uint16_t port_id, rte_eth_stats* stats) {
  static const auto kReal = reinterpret_cast<decltype(&rte_eth_stats_get)>(dlsym(RTLD_NEXT, __func__));
  const int status = kReal(port_id, stats);
  stats->imissed = stats->ierrors = stats->oerrors = nic_drops;
  return status;
}

namespace rdmapmd::test {
namespace {

// A hot-plugged net_ring port, which receives what it transmits.
class Hotplugged : NonMovable {
 public:
  static constexpr const char* kName = "net_ring_hot";

  Hotplugged() { plug(); }
  // Closing a port does not remove its vdev.
  ~Hotplugged() { rte_eal_hotplug_remove("vdev", kName); }

  void plug() {
    check(rte_eal_hotplug_add("vdev", kName, ""));
    check(rte_eth_dev_get_port_by_name(kName, &id));
  }
  static void unplug() { EXPECT_EQ(rte_eal_hotplug_remove("vdev", kName), 0); }
  [[nodiscard]] std::string devargs() const {
    return fmt::format("roce,port={},descriptors=64,groups=2,ip=192.0.2.1/24", id);
  }

  uint16_t id = 0;
};

void raise_removal_interrupt() {
  rte_eth_dev_callback_process(rte_eth_dev_allocated(Hotplugged::kName), RTE_ETH_EVENT_INTR_RMV, nullptr);
}

// One of the ways in which a port can disappear.
struct RemovalCause {
  const char* name;
  void (*remove)(uint16_t port);
};

class Removal : public testing::TestWithParam<RemovalCause> {
 protected:
  // However the port was removed, it is closed by now, so the new port gets the same id.
  void replug() {
    std::ignore = rte_eal_hotplug_remove("vdev", Hotplugged::kName);
    const uint16_t before = port.id;
    port.plug();
    ASSERT_EQ(port.id, before);
  }

  Hotplugged port;
  std::optional<Node> node{port.devargs()};
};

INSTANTIATE_TEST_SUITE_P(
    , Removal,
    testing::Values(RemovalCause{"hotplug_remove", [](uint16_t) { Hotplugged::unplug(); }},
                    RemovalCause{"dev_close",
                                 [](uint16_t port) {
                                   check(rte_eth_dev_stop(port));
                                   check(rte_eth_dev_close(port));
                                 }},
                    RemovalCause{"interrupt", [](uint16_t) { raise_removal_interrupt(); }},
                    RemovalCause{"eal_event",
                                 [](uint16_t) {
                                   rte_dev_event_callback_process(Hotplugged::kName, RTE_DEV_EVENT_REMOVE);
                                 }}),
    [](const auto& each) { return each.param.name; });

TEST_P(Removal, FailsEveryPollGroupAndFlushesItsWrs) {
  rdmapmd_group* second = node->make_group();
  rdmapmd_qp* qp = node->make_qp();
  const ibv_qp_attr attributes = QpParams{}.attributes(gid_of("192.0.2.2"), 5);
  bring_up(qp, attributes);
  post(qp, {.id = 1});
  post_recv(qp, 2);
  rdmapmd_cm* listener = listen_on(node->make_cm(), SocketAddress(node->gid()));
  rdmapmd_cm* client = node->make_cm();
  resolve(client, SocketAddress(gid_of("192.0.2.2")));

  GetParam().remove(port.id);
  std::array<ibv_wc, 4> wcs{};
  ASSERT_EQ(rdmapmd_poll_cq(node->cq, wcs.data(), wcs.size()), 2);
  post(qp, {.id = 3});
  ASSERT_EQ(rdmapmd_poll_cq(node->cq, &wcs[2], 2), 1);
  for (const ibv_wc& wc : std::span(wcs).first(3)) EXPECT_EQ(wc.status, IBV_WC_WR_FLUSH_ERR);
  for (rdmapmd_group* group : {node->group, second}) {
    EXPECT_EQ(std::ranges::count(node->events(group), IBV_EVENT_DEVICE_FATAL, &Event::type), 1);
    EXPECT_EQ(std::ranges::count(node->events(group), IBV_EVENT_DEVICE_FATAL, &Event::type), 0);
  }
  std::vector<rdmapmd_cm*> told;
  for (const rdmapmd_cm_event& event : node->cm_events())
    told.push_back(event.type == RDMA_CM_EVENT_DEVICE_REMOVAL ? event.cm : nullptr);
  EXPECT_EQ(told, (std::vector{listener, client}));
  EXPECT_EQ(node->port().state, IBV_PORT_DOWN);

  move_to(qp, IBV_QPS_RESET);
  ibv_qp_attr init = attributes;
  init.qp_state = IBV_QPS_INIT;
  EXPECT_EQ(rdmapmd_modify_qp(qp, &init, mask_for(IBV_QPS_INIT)), -ENODEV);
  const rdmapmd_cm_param param{.size = sizeof param, .qp_type = IBV_QPT_RC, .conn = {.qp_num = 5}};
  EXPECT_EQ(rdmapmd_cm_connect(client, &param), -ENODEV);
}

TEST_P(Removal, ReachesDevicesThatJoinedThePort) {
  const std::string name = fmt::format("removed{}", getpid());
  node.emplace(port.devargs() + ",share=" + name);
  Node joiner("shm,join=" + name);
  rdmapmd_qp* qp = joiner.make_qp();
  bring_up(qp, QpParams{}.attributes(gid_of("192.0.2.2"), 5));
  post_recv(qp, 1);
  listen_on(joiner.make_cm(), SocketAddress(joiner.gid()));

  GetParam().remove(port.id);
  // The owner either polls once more, or closes its device without polling.
  if (std::string_view(GetParam().name) == "interrupt")
    node.reset();
  else
    node->progress();
  ibv_wc wc{};
  ASSERT_EQ(rdmapmd_poll_cq(joiner.cq, &wc, 1), 1);
  EXPECT_EQ(wc.status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(std::ranges::count(joiner.events(), IBV_EVENT_DEVICE_FATAL, &Event::type), 1);
  EXPECT_EQ(joiner.cm_events().at(0).type, RDMA_CM_EVENT_DEVICE_REMOVAL);
  EXPECT_EQ(joiner.port().state, IBV_PORT_DOWN);
}

TEST_P(Removal, LeavesTheNextPortWithThatIdAlone) {
  GetParam().remove(port.id);
  replug();
  Node next(port.devargs());
  bring_up(next.make_qp(), QpParams{}.attributes(gid_of("192.0.2.2"), 5));
  rte_eth_stats before{}, after{};
  check(rte_eth_stats_get(port.id, &before));
  ASSERT_GT(before.opackets, before.ipackets) << "its ARP request should be waiting in the RX queue";

  node->progress();
  EXPECT_EQ(node->port().state, IBV_PORT_DOWN);
  node.reset();
  check(rte_eth_stats_get(port.id, &after));
  EXPECT_EQ(after.ipackets, before.ipackets);
  EXPECT_EQ(next.port().state, IBV_PORT_ACTIVE);
  EXPECT_EQ(next.events(), Events());
  EXPECT_EQ(errno_of(rdmapmd_open(port.devargs().c_str())), EBUSY);
}

TEST(NicDrops, CountFromOpenAndSurviveAStatsResetAndRemoval) {
  const Hotplugged port;
  nic_drops = 100;
  const Node node(port.devargs());
  const auto expect_drops = [&node](uint64_t count) {
    for (const char* name : {"rx_drop_port_full", "rx_drop_port_error", "tx_drop_port_error"})
      EXPECT_EQ(node.xstat(name), count) << name;
  };
  nic_drops = 105;
  expect_drops(5);
  nic_drops = 2;
  expect_drops(7);
  Hotplugged::unplug();
  nic_drops = 0;
  expect_drops(7);
}

TEST(RemovalInterrupt, WaitsForAnRxBurstOnAnotherThreadAndAllowsNoLaterOne) {
  enum class Step : uint8_t { polling, in_burst, burst_ended };
  struct Seen {
    std::atomic<Step> step = Step::polling;
    std::atomic<uint32_t> bursts = 0;
  } seen;
  const Hotplugged port;
  const Node node(port.devargs());
  const auto slow_burst = [](uint16_t, uint16_t, rte_mbuf**, uint16_t count, uint16_t, void* context) {
    auto& own = *static_cast<Seen*>(context);
    ++own.bursts;
    own.step = Step::in_burst;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    own.step = Step::burst_ended;
    return count;
  };
  const rte_eth_rxtx_callback* callback = check(rte_eth_add_rx_callback(port.id, 0, slow_burst, &seen));
  std::atomic<uint32_t> polls = 0;
  const std::jthread poller([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++polls) rdmapmd_progress(node.group);
  });

  repeat_until([] {}, [&] { return seen.step == Step::in_burst; });
  raise_removal_interrupt();
  EXPECT_EQ(seen.step, Step::burst_ended);
  const uint32_t bursts = seen.bursts, polled = polls;
  repeat_until([] {}, [&] { return polls - polled > 10; });
  EXPECT_EQ(seen.bursts, bursts);

  check(rte_eth_remove_rx_callback(port.id, 0, callback));
  rte_free(const_cast<rte_eth_rxtx_callback*>(callback));
  Hotplugged::unplug();
}

}  // namespace
}  // namespace rdmapmd::test
