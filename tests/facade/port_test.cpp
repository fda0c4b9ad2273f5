// The facade on a port that the test makes, with the native API at the other end of its cable.
#include <rdmapmd.h>
#include <rte_eth_ring.h>
#include <rte_ethdev.h>

#include "facade/cm.h"

// What a PMD calls to raise an event. Distributions do not ship its header.
extern "C" {
rte_eth_dev* rte_eth_dev_allocated(const char* name);
int rte_eth_dev_callback_process(rte_eth_dev* dev, rte_eth_event_type event, void* details);
}

namespace rdmapmd::test {
namespace {

class OnAPort : public CmIds {
 protected:
  // The facade starts EAL when it first tries its device, although the port is not there yet.
  static void SetUpTestSuite() {
    setenv("RDMAPMD_DEVICE", "roce,port=0,ip=192.0.2.1/24", 1);
    ASSERT_EQ(rdma_get_devices(nullptr), nullptr);
    const std::array rings{made(rte_ring_create("in", 1024, 0, 0)), made(rte_ring_create("out", 1024, 0, 0))};
    ASSERT_EQ(rte_eth_from_rings("near", &rings[0], 1, &rings[1], 1, 0), 0);
    ASSERT_EQ(rte_eth_from_rings("far", &rings[1], 1, &rings[0], 1, 0), 1);
  }
};

// The peer asks for one retry. With librdmacm's 15 it would take a minute.
TEST_F(OnAPort, ADisconnectThatGetsNoAnswerTimesOut) {
  rdmapmd_device* device = made(rdmapmd_open("roce,port=1,ip=192.0.2.2/24"));
  rdmapmd_group* group = made(rdmapmd_create_group(device));
  const rdmapmd_cm_init init{.size = sizeof init, .port_space = RDMA_PS_TCP};
  rdmapmd_cm* peer = made(rdmapmd_cm_create(group, &init));
  done(rdmapmd_cm_resolve(peer, SocketAddress(own_ip(), rdma_get_src_port(make_listener(servers))).get()));
  const rdmapmd_cm_param param{
      .size = sizeof param, .qp_type = IBV_QPT_RC, .conn = {.qp_num = 77}, .cm_retries = 1};
  done(rdmapmd_cm_connect(peer, &param));
  // It is not polled once its request has come.
  pollfd request{servers->fd, POLLIN};
  for (int i = 0; i < kPatienceMs && poll(&request, 1, 1) == 0; ++i) rdmapmd_progress(group);

  rdma_cm_id* server = with_qp(take_request(servers));
  done(rdma_accept(server, nullptr) | rdma_disconnect(server));
  EXPECT_EQ(await(servers, RDMA_CM_EVENT_DISCONNECTED).status, -ETIMEDOUT);
  done(rdmapmd_cm_destroy(peer) | rdmapmd_destroy_group(group) | rdmapmd_close(device));
}

// It must be the last test, since the device does not come back.
TEST_F(OnAPort, EveryIdHearsOfTheRemovalOfThePort) {
  rdma_cm_id* listener = make_listener(servers);
  rdma_cm_id* client = make_client(listener);
  rte_eth_dev_callback_process(made(rte_eth_dev_allocated("net_ring_near")), RTE_ETH_EVENT_INTR_RMV, nullptr);
  EXPECT_EQ(await(servers, RDMA_CM_EVENT_DEVICE_REMOVAL).id, listener);
  EXPECT_EQ(await(clients, RDMA_CM_EVENT_DEVICE_REMOVAL).id, client);
}

}  // namespace
}  // namespace rdmapmd::test
