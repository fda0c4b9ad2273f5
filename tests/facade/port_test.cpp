// The facade on a DPDK ring port that the test creates, with the native API on the port at the other end.
#include <rdmapmd.h>
#include <rte_eth_ring.h>
#include <rte_ethdev.h>

#include "facade/cm.h"

// The functions with which a PMD raises an ethdev event. Distributions do not ship their header.
extern "C" {
rte_eth_dev* rte_eth_dev_allocated(const char* name);
int rte_eth_dev_callback_process(rte_eth_dev* dev, rte_eth_event_type event, void* details);
}

namespace rdmapmd::test {
namespace {

class OnAPort : public CmIds {
 protected:
  // The first attempt to open the device fails, since the port does not exist yet. But it starts EAL, which
  // creating the port needs.
  static void SetUpTestSuite() {
    setenv("RDMAPMD_DEVICE", "roce,port=0,ip=192.0.2.1/24", 1);
    ASSERT_EQ(rdma_get_devices(nullptr), nullptr);
    const std::array rings{non_null(rte_ring_create("in", 1024, 0, 0)),
                           non_null(rte_ring_create("out", 1024, 0, 0))};
    ASSERT_EQ(rte_eth_from_rings("near", &rings[0], 1, &rings[1], 1, 0), 0);
    ASSERT_EQ(rte_eth_from_rings("far", &rings[1], 1, &rings[0], 1, 0), 1);
  }
};

// The peer's REQ asks for one CM retry. With librdmacm's 15, the timeout would take a minute.
TEST_F(OnAPort, ADreqThatGetsNoDrepTimesOut) {
  rdmapmd_device* device = non_null(rdmapmd_open("roce,port=1,ip=192.0.2.2/24"));
  rdmapmd_group* group = non_null(rdmapmd_create_group(device));
  const rdmapmd_cm_init init{.size = sizeof init, .port_space = RDMA_PS_TCP};
  rdmapmd_cm* peer = non_null(rdmapmd_cm_create(group, &init));
  check_ok(rdmapmd_cm_resolve(
      peer, SocketAddress(own_ip(), rdma_get_src_port(make_listener(server_channel))).get()));
  const rdmapmd_cm_param param{
      .size = sizeof param, .qp_type = IBV_QPT_RC, .conn = {.qp_num = 77}, .cm_retries = 1};
  check_ok(rdmapmd_cm_connect(peer, &param));
  // The peer is no longer polled once its REQ has arrived, so it never answers the DREQ.
  pollfd request{server_channel->fd, POLLIN};
  for (int i = 0; i < kTimeoutMs && poll(&request, 1, 1) == 0; ++i) rdmapmd_progress(group);

  rdma_cm_id* server = with_qp(get_request(server_channel));
  check_ok(rdma_accept(server, nullptr) | rdma_disconnect(server));
  EXPECT_EQ(expect_event(server_channel, RDMA_CM_EVENT_DISCONNECTED).status, -ETIMEDOUT);
  check_ok(rdmapmd_cm_destroy(peer) | rdmapmd_destroy_group(group) | rdmapmd_close(device));
}

// This must be the last test, since the device does not come back.
TEST_F(OnAPort, RemovingThePortGivesEveryIdDeviceRemoval) {
  rdma_cm_id* listener = make_listener(server_channel);
  rdma_cm_id* client = make_client(listener);
  rte_eth_dev_callback_process(non_null(rte_eth_dev_allocated("net_ring_near")), RTE_ETH_EVENT_INTR_RMV,
                               nullptr);
  EXPECT_EQ(expect_event(server_channel, RDMA_CM_EVENT_DEVICE_REMOVAL).id, listener);
  EXPECT_EQ(expect_event(client_channel, RDMA_CM_EVENT_DEVICE_REMOVAL).id, client);
}

}  // namespace
}  // namespace rdmapmd::test
