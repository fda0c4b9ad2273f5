/* SPDX-License-Identifier: BSD-3-Clause */

/**
 * @file
 * RDMA as a DPDK poll-mode driver.
 *
 * Objects, attributes and completions mean what they mean in verbs, and use its structs and enums.
 *
 * Errors: a control call returns a negative errno, or NULL with rte_errno set. It logs the cause, which
 * rdmapmd_error() also gives, and changes nothing. A data call takes an array and returns how many it
 * accepted; if that is fewer than it was given, rte_errno says what is wrong with the next one.
 *
 * Threads: a poll group, with its CQs, SRQs and QPs, belongs to one thread at a time. Calls on a device,
 * a PD or a region may come from any thread. The library starts no thread, so a group sends, answers and
 * retries only while it is polled.
 *
 * Structs that begin with `size` can grow. Set it to the struct's sizeof, and leave unused fields zero.
 */
#ifndef RDMAPMD_H
#define RDMAPMD_H

#include <infiniband/verbs.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

struct rte_mbuf;
struct rte_mempool;

struct rdmapmd_device;
struct rdmapmd_group;
struct rdmapmd_pd;
struct rdmapmd_cq;
struct rdmapmd_srq;
struct rdmapmd_qp;

/** The cause of the calling thread's latest failed control call, as one line. */
const char* rdmapmd_error(void);

/* Devices: any thread */

/**
 * Opens the adapter that `devargs` names, such as "roce,port=0,ip=192.0.2.1/24". EAL must be running.
 */
struct rdmapmd_device* rdmapmd_open(const char* devargs);

/** -EBUSY while the device has a group or a PD. */
int rdmapmd_close(struct rdmapmd_device* device);

struct rdmapmd_device_info {
  size_t size;
  const char* driver;
  int socket_id; /**< the adapter's NUMA node, or SOCKET_ID_ANY */
  uint32_t max_groups;
  uint32_t max_inline_data;
  enum ibv_transport_type transport;
  struct ibv_device_attr attr;
};

int rdmapmd_query_device(struct rdmapmd_device* device, struct rdmapmd_device_info* info);

/** Ports count from 1. */
int rdmapmd_query_port(struct rdmapmd_device* device, uint8_t port, struct ibv_port_attr* attr);

int rdmapmd_query_gid(struct rdmapmd_device* device, uint8_t port, uint32_t index,
                      struct ibv_gid_entry* entry);

struct rdmapmd_xstat {
  const char* name; /**< valid until the device is closed */
  uint64_t value;
};

/**
 * Fills in up to `count` of the device's counters, summed over its groups, and returns how many it has.
 * Those named `rx_drop_*` and `tx_drop_*` count dropped frames by cause.
 */
int rdmapmd_xstats_get(struct rdmapmd_device* device, struct rdmapmd_xstat* xstats, unsigned count);

int rdmapmd_xstats_reset(struct rdmapmd_device* device);

/* Protection domains and memory regions: any thread */

struct rdmapmd_pd* rdmapmd_alloc_pd(struct rdmapmd_device* device);

/** -EBUSY while a region, an SRQ or a QP uses it. */
int rdmapmd_dealloc_pd(struct rdmapmd_pd* pd);

/** Read-only, and made only by the library. */
struct rdmapmd_mr {
  void* addr;
  size_t length;
  uint32_t lkey;
  uint32_t rkey;
};

/** `access` is a set of ibv_access_flags. */
struct rdmapmd_mr* rdmapmd_reg_mr(struct rdmapmd_pd* pd, void* addr, size_t length, unsigned access);

/** Once this returns, nothing touches the memory. Requests that still name it fail. */
int rdmapmd_dereg_mr(struct rdmapmd_mr* mr);

/* Poll groups */

/**
 * Any thread. A device's first group also does the work of the whole device and gets its port events,
 * so keep polling it, and destroy it last.
 */
struct rdmapmd_group* rdmapmd_create_group(struct rdmapmd_device* device);

/** -EBUSY while it has a CQ, an SRQ or a QP, or is the first group and there are others. */
int rdmapmd_destroy_group(struct rdmapmd_group* group);

/** Runs a bounded amount of the group's receiving, sending and timers, as polling one of its CQs does. */
void rdmapmd_progress(struct rdmapmd_group* group);

/** Transmits what was posted with RDMAPMD_MORE. */
void rdmapmd_flush(struct rdmapmd_group* group);

/** What to give ppoll() in place of spinning. */
struct rdmapmd_wait {
  int fd;             /**< readable when there is work; -1 if the adapter cannot signal */
  int64_t timeout_ns; /**< poll again after this at the latest; -1 for no limit */
};

/** Call this before each sleep, and poll the group after it. */
void rdmapmd_prepare_wait(struct rdmapmd_group* group, struct rdmapmd_wait* wait);

struct rdmapmd_event {
  enum ibv_event_type type;
  union {
    struct rdmapmd_cq* cq;
    struct rdmapmd_srq* srq;
    struct rdmapmd_qp* qp;
    uint8_t port;
  } element;
  void* context; /**< the one that the element was created with */
};

/**
 * Hands out the group's asynchronous events, which need no acknowledgement. It moves no traffic.
 * Destroying an object drops its events that are not yet handed out.
 */
uint16_t rdmapmd_poll_events(struct rdmapmd_group* group, struct rdmapmd_event* events, uint16_t count);

/* Completion queues */

struct rdmapmd_cq_init {
  size_t size;
  void* context;
  uint32_t entries; /**< the real number is written back */
};

struct rdmapmd_cq* rdmapmd_create_cq(struct rdmapmd_group* group, struct rdmapmd_cq_init* init);

/** -EBUSY while a QP uses it. */
int rdmapmd_destroy_cq(struct rdmapmd_cq* cq);

/** Drives the CQ's group, unless `count` completions are waiting already, and returns up to `count`. */
uint16_t rdmapmd_poll_cq(struct rdmapmd_cq* cq, struct ibv_wc* completions, uint16_t count);

/** In `wc_flags`: `wr_id` is an mbuf of a mempool-fed SRQ. */
#define RDMAPMD_WC_MBUF (1U << 31)

/**
 * The mbuf that a completion hands over, with its length set, or NULL. The caller frees it, also when
 * the status is an error.
 */
static inline struct rte_mbuf* rdmapmd_wc_mbuf(const struct ibv_wc* wc) {
  return (struct rte_mbuf*)(uintptr_t)((wc->wc_flags & RDMAPMD_WC_MBUF) != 0 ? wc->wr_id : 0);
}

/* Shared receive queues */

struct rdmapmd_srq_init {
  size_t size;
  void* context;
  struct rdmapmd_pd* pd;
  enum ibv_srq_type type;
  /** The real `max_wr` and `max_sge` are written back. `srq_limit` is ignored. */
  struct ibv_srq_attr attr;
  /**
   * If set, a pool of mbufs from which the driver keeps the SRQ full, one mbuf to a receive. The pool
   * needs no region, and must outlive the SRQ.
   */
  struct rte_mempool* pool;
};

struct rdmapmd_srq* rdmapmd_create_srq(struct rdmapmd_group* group, struct rdmapmd_srq_init* init);

/** -EBUSY while a QP uses it. */
int rdmapmd_destroy_srq(struct rdmapmd_srq* srq);

/** Arms the limit event, resizes, or both. `mask` is a set of ibv_srq_attr_mask. */
int rdmapmd_modify_srq(struct rdmapmd_srq* srq, const struct ibv_srq_attr* attr, int mask);

int rdmapmd_query_srq(struct rdmapmd_srq* srq, struct ibv_srq_attr* attr);

/** `next` is ignored. rte_errno is ENOMEM if the SRQ is full, and EINVAL if it is fed from a pool. */
uint16_t rdmapmd_post_srq_recv(struct rdmapmd_srq* srq, const struct ibv_recv_wr* requests, uint16_t count);

/* Queue pairs */

struct rdmapmd_qp_init {
  size_t size;
  void* context;
  struct rdmapmd_pd* pd;
  enum ibv_qp_type type;
  int sq_sig_all;
  struct rdmapmd_cq* send_cq;
  struct rdmapmd_cq* recv_cq;
  struct rdmapmd_srq* srq; /**< optional; the receive sizes in `cap` are then ignored */
  struct ibv_qp_cap cap;   /**< the real sizes are written back */
};

/** The CQs and the SRQ must be of `group`. */
struct rdmapmd_qp* rdmapmd_create_qp(struct rdmapmd_group* group, struct rdmapmd_qp_init* init);

/** Also removes its completions from their CQs, as a reset does. */
int rdmapmd_destroy_qp(struct rdmapmd_qp* qp);

/** Any thread. */
uint32_t rdmapmd_qp_num(const struct rdmapmd_qp* qp);

/** `mask` is a set of ibv_qp_attr_mask. It never blocks: requests wait while the peer's MAC is found. */
int rdmapmd_modify_qp(struct rdmapmd_qp* qp, const struct ibv_qp_attr* attr, int mask);

int rdmapmd_query_qp(struct rdmapmd_qp* qp, struct ibv_qp_attr* attr);

/** More posts follow, on any QP of the group. The next post without it, flush or poll transmits them. */
#define RDMAPMD_MORE 1U

/** `next` is ignored. rte_errno is ENOMEM if the queue is full. `flags` is 0 or RDMAPMD_MORE. */
uint16_t rdmapmd_post_send(struct rdmapmd_qp* qp, const struct ibv_send_wr* requests, uint16_t count,
                           unsigned flags);

/** `next` is ignored. rte_errno is ENOMEM if the queue is full, and EINVAL if the QP has an SRQ. */
uint16_t rdmapmd_post_recv(struct rdmapmd_qp* qp, const struct ibv_recv_wr* requests, uint16_t count);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
