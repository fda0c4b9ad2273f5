/* The target's own Ethernet ports. RDMA runs on port 0, and all else is forwarded between that and port 1. */
#ifndef RAMDISK_PORTS_H
#define RAMDISK_PORTS_H

#include <rte_mbuf.h>

#include "setup.h"

/* One lcore's RX and TX queue on each port. */
struct port_queue {
  uint16_t index;
  uint16_t unsent;
  struct rte_mbuf* rdma_frames[kBurst];
  uint64_t forwarded, dropped;
};

void start_ports(uint16_t queues);
void stop_ports(void);
/* Both return how many frames they moved. */
unsigned receive_frames(struct port_queue* queue, struct rdmapmd_group* group);
unsigned transmit_frames(struct port_queue* queue, struct rdmapmd_group* group);

#endif
