#include "ports.h"

#include <rte_ethdev.h>

enum { kDescriptors = 1024 };

static uint16_t ports;

void start_ports(uint16_t queues) {
  ports = rte_eth_dev_count_avail() > 1 ? 2 : rte_eth_dev_count_avail();
  struct rte_mempool* pool = rte_pktmbuf_pool_create("frames", (2U * ports + 2) * kDescriptors * queues, 128,
                                                     0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
  if (pool == NULL) die("there is no memory for frames: give EAL more");
  for (uint16_t port = 0; port < ports; ++port) {
    struct rte_eth_dev_info info;
    int error = rte_eth_dev_info_get(port, &info);
    const uint64_t hashes = info.flow_type_rss_offloads & RTE_ETH_RSS_UDP;
    const struct rte_eth_conf configuration = {
        .rxmode.mq_mode = hashes != 0 ? RTE_ETH_MQ_RX_RSS : RTE_ETH_MQ_RX_NONE,
        .txmode.offloads = info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_MULTI_SEGS,
        .rx_adv_conf.rss_conf.rss_hf = hashes};
    const unsigned socket = (unsigned)rte_eth_dev_socket_id(port);
    error = error || rte_eth_dev_configure(port, queues, queues, &configuration);
    for (uint16_t queue = 0; queue < queues; ++queue)
      error = error || rte_eth_rx_queue_setup(port, queue, kDescriptors, socket, NULL, pool) ||
              rte_eth_tx_queue_setup(port, queue, kDescriptors, socket, NULL);
    if (error || rte_eth_dev_start(port) != 0)
      die("cannot start port %u with a queue for each of %u lcores", port, queues);
    if (rte_eth_promiscuous_enable(port) != 0)
      printf("port %u forwards only frames to its own address\n", port);
  }
}

void stop_ports(void) {
  for (uint16_t port = 0; port < ports; ++port) rte_eth_dev_stop(port);
}

static void forward(struct port_queue* queue, uint16_t to, struct rte_mbuf** frames, uint16_t count) {
  const uint16_t sent = to < ports && count != 0 ? rte_eth_tx_burst(to, queue->index, frames, count) : 0;
  rte_pktmbuf_free_bulk(frames + sent, count - sent);
  queue->forwarded += sent;
  queue->dropped += (uint16_t)(count - sent);
}

unsigned receive_frames(struct port_queue* queue, struct rdmapmd_group* group) {
  unsigned moved = 0;
  for (uint16_t port = 0; port < ports; ++port) {
    struct rte_mbuf* frames[kBurst];
    const uint16_t count = rte_eth_rx_burst(port, queue->index, frames, kBurst);
    forward(queue, port ^ 1, frames, port == 0 ? rdmapmd_input(group, frames, count) : count);
    moved += count;
  }
  return moved;
}

/* Frames that the TX queue refuses are kept, which applies back-pressure to the QPs. A drop would cost a
 * retransmission. */
unsigned transmit_frames(struct port_queue* queue, struct rdmapmd_group* group) {
  struct rte_mbuf** frames = queue->rdma_frames;
  queue->unsent += rdmapmd_output(group, frames + queue->unsent, kBurst - queue->unsent);
  if (queue->unsent == 0) return 0;
  const uint16_t sent = rte_eth_tx_burst(0, queue->index, frames, queue->unsent);
  queue->unsent -= sent;
  for (uint16_t i = 0; i < queue->unsent; ++i) frames[i] = frames[sent + i];
  return sent;
}
