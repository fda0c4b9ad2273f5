// An application that owns the port (owner=app), resolves neighbours itself, and runs poll groups as DPDK
// services.
#include <dlfcn.h>
#include <rte_ethdev.h>
#include <rte_service.h>

#include "roce.h"
#include "support/connecting.h"

// net_ring has no offloads. These overrides imitate a PMD that offers MBUF_FAST_FREE per queue, as i40e does.
namespace {
bool has_fast_free = false;
}  // namespace

int rte_eth_dev_info_get(uint16_t port_id, rte_eth_dev_info* dev_info) {
  static const auto kReal = reinterpret_cast<decltype(&rte_eth_dev_info_get)>(dlsym(RTLD_NEXT, __func__));
  const int status = kReal(port_id, dev_info);
  if (has_fast_free) dev_info->tx_queue_offload_capa = RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE;
  return status;
}

int rte_eth_tx_queue_info_get(uint16_t /*port_id*/, uint16_t /*queue_id*/, rte_eth_txq_info* qinfo) {
  *qinfo = {.conf = {.offloads = has_fast_free ? RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE : 0}};
  return 0;
}

namespace rdmapmd::test {
namespace {

// The application's loop on side b. It passes each RX burst to rdmapmd_input, keeps the frames that the
// adapter leaves, and transmits what rdmapmd_output returns.
class Application final : public PortFabric {
 public:
  explicit Application(const std::string& both = "") : PortFabric(both, both + ",owner=app") {
    const rte_eth_conf configuration{.rxmode = {.mtu = 9000}};
    check(rte_eth_dev_configure(port, 1, 1, &configuration));
    check(rte_eth_rx_queue_setup(port, 0, 256, 0, nullptr, rte_mempool_lookup("cable_b")));
    check(rte_eth_tx_queue_setup(port, 0, 256, 0, nullptr));
    check(rte_eth_dev_start(port));
  }
  ~Application() override { rte_eth_dev_stop(port); }

  void pump() override {
    rings.pump();
    if (group == nullptr) return;
    std::array<rte_mbuf*, 100> mbufs{};
    const uint16_t count =
        rdmapmd_input(group, mbufs.data(), rte_eth_rx_burst(port, 0, mbufs.data(), mbufs.size()));
    for (rte_mbuf* mbuf : std::span(mbufs).first(count)) {
      const auto* data = rte_pktmbuf_mtod(mbuf, const uint8_t*);
      passed_through.emplace_back(data, data + mbuf->data_len);
      rte_pktmbuf_free(mbuf);
    }
    const uint16_t made = rdmapmd_output(group, mbufs.data(), 20);
    EXPECT_EQ(rte_eth_tx_burst(port, 0, mbufs.data(), made), made);
    rings.pump();
  }

  const uint16_t port = RingPort::id(Side::b);
  rdmapmd_group* group = nullptr;
  std::vector<Bytes> passed_through;
};

class OwnPort : public PortTest {
 protected:
  explicit OwnPort(const std::string& both = "") : PortTest(std::make_unique<Application>(both)) {
    application.group = b.group;
  }

  void expect_transfers(uint8_t gid_index) {
    const Pair pair = connect({.mtu = IBV_MTU_4096, .gid_index = gid_index});
    for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
      const Buffer &here = a.make_buffer(600'000), &there = b.make_buffer(600'000);
      ASSERT_EQ(run(pair, {.opcode = opcode, .sg_list = {here.all()}, .remote = there.at(0)}),
                IBV_WC_SUCCESS);
      EXPECT_TRUE(here.bytes == there.bytes);
    }
  }

  Application& application = static_cast<Application&>(*fabric);
};

TEST_F(OwnPort, CarriesIpv4AndIpv6AndTheApplicationStillSeesArpAndNd) {
  expect_transfers(0);
  expect_transfers(1);
  EXPECT_EQ(application.passed_through.size(), b.xstat("rx_arp"));
  EXPECT_GE(application.passed_through.size(), 2U);
}

TEST_F(OwnPort, MayReceiveChainedMbufs) {
  ports().b.segment_size = 2048;
  expect_transfers(0);
}

TEST_F(OwnPort, IsNeitherClaimedNorPolledNorStopped) {
  rte_eth_dev_owner owner{};
  check(rte_eth_dev_owner_get(application.port, &owner));
  EXPECT_EQ(owner.id, RTE_ETH_DEV_NO_OWNER);
  std::ignore =
      Node(fmt::format("roce,port={},owner=app,groups=8,descriptors=64,ip=192.0.2.9/24", application.port));
  rte_eth_dev_info info{};
  check(rte_eth_dev_info_get(application.port, &info));
  EXPECT_EQ(info.nb_rx_queues, 1);

  application.group = nullptr;
  post(connect().a, {.opcode = IBV_WR_RDMA_WRITE});
  settle();
  EXPECT_EQ(b.xstat("rx_arp"), 0U);
  EXPECT_TRUE(cable().take_captured_other(Side::b).empty());
  application.group = b.group;
  EXPECT_EQ(completion(a.cq).status, IBV_WC_SUCCESS);
}

TEST_F(OwnPort, LeavesAllOtherFramesUnchangedAndInOrder) {
  const Pair pair = connect();
  ASSERT_EQ(run(pair, {.opcode = IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
  const Frame ours = cable().take_captured(Side::a).back();
  const uint64_t before = b.xstat("rx_frames");
  application.passed_through.clear();

  std::vector<Bytes> others;
  for (uint8_t i = 0; i < 70; ++i) {
    Frame other = ours;
    auto& [ethernet, ip, udp] = other.ipv4_headers();
    other.bytes.back() = i;
    if (i % 7 == 0) udp.destination_port = 53;
    if (i % 7 == 1) ip.destination = 0xc0000263;
    if (i % 7 == 2) ip.protocol = 6;
    if (i % 7 == 3) ethernet.type = 0x88cc;
    if (i % 7 == 4) ip.fragment = 100;
    if (i % 7 == 5) other.bytes.resize(i % 42);
    if (i % 7 == 6) other.bytes.insert(other.bytes.begin() + 12, {0x81, 0, 0, 9});
    others.push_back(other.bytes);
    ports().b.give(other.bytes);
    ports().b.give(ours.bytes);
  }
  settle();
  EXPECT_EQ(application.passed_through, others);
  EXPECT_EQ(b.xstat("rx_frames") - before, 70U);
}

TEST_F(OwnPort, OutputsTheLastAckOfADestroyedQp) {
  const Pair pair = connect();
  post_recv(pair.b, 0);
  post(pair.a, {.flags = 0});
  completion(b.cq);
  post(connect().b, {.opcode = IBV_WR_RDMA_WRITE});
  check(b.destroy(pair.b));
  cable().take_captured(Side::b);
  settle();
  EXPECT_EQ(cable().take_captured(Side::b).size(), 2U);
}

TEST_F(OwnPort, CountsTheArpRepliesThatItHasNoRoomFor) {
  application.group = nullptr;
  connect();
  settle();
  const Bytes request = cable().take_captured_other(Side::a).at(0).bytes;
  const uint64_t before = b.xstat("tx_arp");
  for (int i = 0; i < 300; ++i) {
    rte_mbuf* mbuf = check(rte_pktmbuf_alloc(rte_mempool_lookup("cable_b")));
    std::ranges::copy(request, rte_pktmbuf_append(mbuf, static_cast<uint16_t>(request.size())));
    ASSERT_EQ(rdmapmd_input(b.group, &mbuf, 1), 1);
    rte_pktmbuf_free(mbuf);
  }
  EXPECT_EQ(b.xstat("tx_arp") - before + b.xstat("tx_drop_port_stalled"), 300U);
}

TEST_F(OwnPort, RefusesZeroCopyWithoutMultiSegs) {
  EXPECT_EQ(errno_of(rdmapmd_open((fabric->devargs(Side::b) + ",zero_copy=1").c_str())), EINVAL);
  EXPECT_NE(std::string(rdmapmd_error()).find("MULTI_SEGS"), std::string::npos);
}

TEST_F(OwnPort, RefusesATxQueueWithMbufFastFree) {
  has_fast_free = true;
  EXPECT_EQ(errno_of(rdmapmd_open(fabric->devargs(Side::b).c_str())), EINVAL);
  EXPECT_NE(std::string(rdmapmd_error()).find("TX queue 0"), std::string::npos);

  // A device that was opened before the queue got the offload fails when it next transmits.
  post(connect().b, {});
  std::array<rte_mbuf*, 8> mbufs{};
  EXPECT_EQ(rdmapmd_output(b.group, mbufs.data(), mbufs.size()), 0);
  has_fast_free = false;
  EXPECT_EQ(b.events().at(0).type, IBV_EVENT_DEVICE_FATAL);
  EXPECT_GT(b.xstat("tx_drop_port_stalled"), 0U);
}

class OwnPortOnAVlan : public OwnPort {
 protected:
  OwnPortOnAVlan() : OwnPort(",vlan=7") {}
};

TEST_F(OwnPortOnAVlan, CarriesTaggedFrames) { expect_transfers(0); }

// The application's neighbour table, for rdmapmd_set_resolver. It holds one MAC address at most.
struct NeighbourTable {
  static int resolve(void* self, const ibv_gid* next_hop, uint8_t* mac) {
    auto& table = *static_cast<NeighbourTable*>(self);
    table.last_next_hop = *next_hop;
    if (table.mac) std::ranges::copy(*table.mac, mac);
    return table.mac ? 0 : -EAGAIN;
  }

  std::optional<wire::Mac> mac;
  ibv_gid last_next_hop{};
};

TEST_F(OwnPort, CallsTheResolverUntilItAnswersAndAgainWhenItIsSetAnew) {
  NeighbourTable table;
  check(rdmapmd_set_resolver(b.group, NeighbourTable::resolve, &table));
  rdmapmd_qp* qp = b.make_qp();
  bring_up(qp, QpParams{}.attributes(gid_of("192.0.2.77"), 5));
  post(qp, {});
  connect();
  settle();
  EXPECT_TRUE(cable().take_captured(Side::b).empty());

  for (const wire::Mac& mac : {wire::Mac{2, 0, 0, 0, 0, 1}, wire::Mac{2, 0, 0, 0, 0, 2}}) {
    if (std::exchange(table.mac, mac)) {
      check(rdmapmd_set_resolver(b.group, NeighbourTable::resolve, &table));
      post(qp, {});
    }
    std::deque<Frame> sent;
    until([&] { return !(sent = cable().take_captured(Side::b)).empty(); });
    EXPECT_EQ(sent.back().ipv4_headers().ethernet.destination, mac);
  }
  EXPECT_TRUE(std::ranges::equal(table.last_next_hop.raw, gid_of("192.0.2.77").raw));
  EXPECT_TRUE(cable().take_captured_other(Side::b).empty());
  check(rdmapmd_set_resolver(b.group, nullptr, nullptr));
}

class Services : public RoceTest {};

TEST_F(Services, APollGroupRunsOnAServiceCoreAndCallsTheApplicationThere) {
  struct Work {
    rdmapmd_cq* cq;
    std::atomic<unsigned> lcore = LCORE_ID_ANY;
  };
  rdmapmd_group* group = b.make_group();
  Work work{b.make_cq(8, group)};
  rdmapmd_qp_init init = b.qp_init();
  init.send_cq = init.recv_cq = work.cq;
  const Pair pair = connect({a.make_qp(), check(b.try_make(init, group))});
  post_recv(pair.b, 0);
  const auto step = [](void* own) {
    if (ibv_wc wc{}; rdmapmd_poll_cq(static_cast<Work*>(own)->cq, &wc, 1) == 1)
      static_cast<Work*>(own)->lcore = rte_lcore_id();
  };
  uint32_t id = 0;
  check(rdmapmd_register_service(group, "rdma", step, &work, &id));
  EXPECT_EQ(rdmapmd_register_service(a.group, "rdma", nullptr, nullptr, &id), -EEXIST);
  check(rte_service_lcore_add(1));
  check(rte_service_map_lcore_set(id, 1, 1));
  check(rte_service_runstate_set(id, 1));
  check(rte_service_lcore_start(1));

  post(pair.a, {});
  ibv_wc wc{};
  repeat_until([this] { fabric->pump(), rdmapmd_progress(b.group); },
               [&] { return rdmapmd_poll_cq(a.cq, &wc, 1) == 1; });
  repeat_until([] {}, [&] { return work.lcore == 1; });
  EXPECT_EQ(wc.status, IBV_WC_SUCCESS);

  check(rte_service_runstate_set(id, 0));
  check(rte_service_lcore_stop(1));
  rte_eal_wait_lcore(1);
  check(rte_service_lcore_del(1));
  check(b.destroy(pair.b));
  check(b.destroy(work.cq));
  check(rte_service_runstate_set(id, 1));
  check(rte_service_lcore_add(1));
  check(rte_service_map_lcore_set(id, 1, 1));
  EXPECT_EQ(rdmapmd_destroy_group(group), -EBUSY);
  check(rte_service_runstate_set(id, 0));
  check(rte_service_lcore_del(1));
  check(b.destroy(group));
  EXPECT_EQ(rte_service_get_by_name("rdma", &id), -ENODEV);
}

}  // namespace
}  // namespace rdmapmd::test
