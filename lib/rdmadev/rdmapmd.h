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
 * a PD, an XRC domain, a region, a window or an address handle may come from any thread. The library starts
 * no thread, so a group sends, answers and retries only while it is polled.
 *
 * Structs that begin with `size` can grow. Set it to the struct's sizeof, and leave unused fields zero.
 */
#ifndef RDMAPMD_H
#define RDMAPMD_H

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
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
struct rdmapmd_xrcd;
struct rdmapmd_cq;
struct rdmapmd_srq;
struct rdmapmd_qp;
struct rdmapmd_cm;

/** The cause of the calling thread's latest failed control call, as one line. */
const char* rdmapmd_error(void);

/* Devices: any thread */

/**
 * Opens the adapter that `devargs` names, such as "roce,port=0,ip=192.0.2.1/24", or a card by its PCI
 * address, such as "0000:03:00.0,ip=192.0.2.1/24". EAL must be running, except for "shm".
 */
struct rdmapmd_device* rdmapmd_open(const char* devargs);

/** -EBUSY while the device has a group, a PD or an XRC domain. */
int rdmapmd_close(struct rdmapmd_device* device);

struct rdmapmd_device_info {
  size_t size;
  const char* driver;
  int socket_id; /**< the adapter's NUMA node, or SOCKET_ID_ANY */
  uint32_t max_groups;
  uint32_t max_inline_data;
  enum ibv_transport_type transport;
  struct ibv_device_attr attr;
  uint64_t send_ops; /**< what an RC QP can post: a set of ibv_qp_create_send_ops_flags */
};

int rdmapmd_query_device(struct rdmapmd_device* device, struct rdmapmd_device_info* info);

/** Ports count from 1. */
int rdmapmd_query_port(struct rdmapmd_device* device, uint8_t port, struct ibv_port_attr* attr);

/** -ENODATA for an empty entry of the table. */
int rdmapmd_query_gid(struct rdmapmd_device* device, uint8_t port, uint32_t index,
                      struct ibv_gid_entry* entry);

/** A port that is not InfiniBand has only the default partition. */
int rdmapmd_query_pkey(struct rdmapmd_device* device, uint8_t port, uint32_t index, __be16* pkey);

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

/* Protection domains, regions, windows and address handles: any thread */

struct rdmapmd_pd* rdmapmd_alloc_pd(struct rdmapmd_device* device);

/** -EBUSY while anything that was made in it is left. */
int rdmapmd_dealloc_pd(struct rdmapmd_pd* pd);

/*
 * Regions, windows and address handles are verbs' own structs, since work requests point to them. The
 * library leaves their `context`, `pd` and `handle` to the caller.
 */

/**
 * `access` is a set of ibv_access_flags. EFAULT if the memory is not mapped with those rights. `length` may
 * be 0.
 */
struct ibv_mr* rdmapmd_reg_mr(struct rdmapmd_pd* pd, void* addr, size_t length, unsigned access);

/** Both keys then know the memory by addresses that start at `iova`. */
struct ibv_mr* rdmapmd_reg_mr_iova(struct rdmapmd_pd* pd, void* addr, size_t length, uint64_t iova,
                                   unsigned access);

/** `flags` is a set of ibv_rereg_mr_flags. The keys stay. -EBUSY while a window is bound to the region. */
int rdmapmd_rereg_mr(struct ibv_mr* mr, int flags, struct rdmapmd_pd* pd, void* addr, size_t length,
                     unsigned access);

/**
 * Once this succeeds, nothing touches the memory. Requests that still name it fail. -EBUSY as above, and with
 * `zero_copy` while the port has a frame that reads it.
 */
int rdmapmd_dereg_mr(struct ibv_mr* mr);

/**
 * A window of either type is bound by IBV_WR_BIND_MW. Its key is then `rkey` with the low byte of the
 * request's. Only the QP that bound one of type 2, or that QP's peer, can use or invalidate it.
 */
struct ibv_mw* rdmapmd_alloc_mw(struct rdmapmd_pd* pd, enum ibv_mw_type type);

int rdmapmd_dealloc_mw(struct ibv_mw* mw);

struct ibv_ah* rdmapmd_create_ah(struct rdmapmd_pd* pd, const struct ibv_ah_attr* attr);

/** Requests that are posted already keep their destination. */
int rdmapmd_destroy_ah(struct ibv_ah* ah);

/*
 * Memory that may go away: any thread. The software adapter does not pin pages, so a region must stay mapped,
 * with the rights that it was registered with. These calls are for a layer that cannot promise that, such as
 * the verbs facade. An access that they stop fails as one with a wrong key does.
 */

/** Allows rdmapmd_fail_access(), at a small cost to each send. -EOPNOTSUPP on a card. */
int rdmapmd_expect_faults(struct rdmapmd_device* device);

/**
 * For an SA_NODEFER handler of SIGSEGV or SIGBUS at a registered address, which passes on its third argument.
 * If the library made the access, this fails it and does not return.
 */
void rdmapmd_fail_access(void* signal_context);

/**
 * From now on no access begins in this part of the region, nor between it and a part that was revoked before,
 * until IBV_REREG_MR_CHANGE_TRANSLATION. It takes no lock and allocates nothing.
 */
void rdmapmd_revoke_pages(struct ibv_mr* mr, const void* addr, size_t length);

/** Waits, for a second at most, until the accesses that had begun have ended. Revoked pages may then go. */
void rdmapmd_quiesce(struct rdmapmd_device* device);

/* XRC domains: any thread */

/**
 * With an `fd` of -1 the domain is new and private. Otherwise it is that of the file's inode, for all who
 * open it on this device, and `oflags` holds O_CREAT and O_EXCL as for a file: ENOENT and EEXIST refuse. It
 * ends with its last handle. EOPNOTSUPP without IBV_DEVICE_XRC.
 */
struct rdmapmd_xrcd* rdmapmd_open_xrcd(struct rdmapmd_device* device, int fd, int oflags);

/** -EBUSY while an SRQ or a QP uses this handle. */
int rdmapmd_close_xrcd(struct rdmapmd_xrcd* xrcd);

/* Poll groups */

/**
 * Any thread. A device's first group also does the work of the whole device and gets its port events,
 * so keep polling it, and destroy it last.
 */
struct rdmapmd_group* rdmapmd_create_group(struct rdmapmd_device* device);

/** -EBUSY while it has a queue, a CM endpoint or a running service, or is the first group and there are
 * others. */
int rdmapmd_destroy_group(struct rdmapmd_group* group);

/** Runs a bounded amount of the group's receiving, sending and timers, as polling one of its CQs does. */
void rdmapmd_progress(struct rdmapmd_group* group);

/** Transmits what was posted with RDMAPMD_MORE. */
void rdmapmd_flush(struct rdmapmd_group* group);

/**
 * For a device with `owner=app`: takes the RoCE frames for its addresses from a burst, and runs them. The
 * others are left unchanged and in order at the front of `mbufs`, and their number is returned. Any group
 * takes any frame. On a card or in shared memory all are left.
 */
uint16_t rdmapmd_input(struct rdmapmd_group* group, struct rte_mbuf** mbufs, uint16_t count);

/**
 * For a device with `owner=app`: hands out up to `count` frames, to be transmitted in order on one queue. Any
 * other device has none.
 */
uint16_t rdmapmd_output(struct rdmapmd_group* group, struct rte_mbuf** mbufs, uint16_t count);

/** Returns 0 with `mac` set, or else is asked again later. It must not call the library. */
typedef int rdmapmd_resolver(void* context, const union ibv_gid* next_hop, uint8_t mac[6]);

/**
 * From now on the group asks `resolver` for MAC addresses, in place of ARP and neighbour discovery. Call this
 * again when one has changed. NULL ends it. -EOPNOTSUPP on a card and in shared memory.
 */
int rdmapmd_set_resolver(struct rdmapmd_group* group, rdmapmd_resolver* resolver, void* context);

/**
 * Registers a DPDK service that drives the group and then calls `work`, which may be NULL. The caller maps
 * and starts it, and while it runs only `work` may use the group. It ends with the group.
 */
int rdmapmd_register_service(struct rdmapmd_group* group, const char* name, void (*work)(void* context),
                             void* context, uint32_t* id);

/** What to give ppoll() in place of spinning. */
struct rdmapmd_wait {
  int fd;             /**< readable when there is work; -1 if the adapter cannot signal */
  int64_t timeout_ns; /**< poll again after this at the latest; -1 for no limit */
};

/** Call this before each sleep, and poll the group after it. */
void rdmapmd_prepare_wait(struct rdmapmd_group* group, struct rdmapmd_wait* wait);

/**
 * From now on `tap` is shown each Ethernet frame that the group sends or receives, on the group's thread.
 * NULL ends that. -EOPNOTSUPP if the adapter keeps its frames to itself.
 */
int rdmapmd_set_tap(struct rdmapmd_group* group, void (*tap)(void* context, const void* frame, size_t size),
                    void* context);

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

/** -EBUSY while a QP or an SRQ uses it. */
int rdmapmd_destroy_cq(struct rdmapmd_cq* cq);

/** The real number is written back. -EINVAL if more completions than that are waiting. */
int rdmapmd_resize_cq(struct rdmapmd_cq* cq, uint32_t* entries);

/** Asks for one notification: of the next completion, or of the next that is solicited or an error. */
void rdmapmd_req_notify_cq(struct rdmapmd_cq* cq, int solicited_only);

/** Hands out the contexts of the CQs whose notifications have come. It moves no traffic. */
uint16_t rdmapmd_poll_notifications(struct rdmapmd_group* group, void** contexts, uint16_t count);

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
  /* For IBV_SRQT_XRC. Reads, writes and atomics that name the SRQ are checked against `pd`. */
  struct rdmapmd_xrcd* xrcd;
  struct rdmapmd_cq* cq; /**< of the same group */
};

struct rdmapmd_srq* rdmapmd_create_srq(struct rdmapmd_group* group, struct rdmapmd_srq_init* init);

/** -EBUSY while a QP uses it. An XRC SRQ takes its completions with it. */
int rdmapmd_destroy_srq(struct rdmapmd_srq* srq);

/** What a sender gives as `qp_type.xrc.remote_srqn`. -EOPNOTSUPP unless it is an XRC SRQ. */
int rdmapmd_get_srq_num(struct rdmapmd_srq* srq, uint32_t* number);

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
  struct rdmapmd_xrcd* xrcd;
};

/**
 * The CQs and the SRQ must be of `group`. IBV_QPT_XRC_SEND uses no `recv_cq` or `srq`. IBV_QPT_XRC_RECV uses
 * only `context` and `xrcd`: its requests are run by the groups of the SRQs that they name.
 */
struct rdmapmd_qp* rdmapmd_create_qp(struct rdmapmd_group* group, struct rdmapmd_qp_init* init);

/** Another handle to an IBV_QPT_XRC_RECV QP of the domain. Each gets its events. EINVAL if there is none. */
struct rdmapmd_qp* rdmapmd_open_qp(struct rdmapmd_group* group, struct rdmapmd_xrcd* xrcd, uint32_t number,
                                   void* context);

/**
 * Also removes its completions from their CQs, as a reset does. -EBUSY while it is in a multicast group. An
 * IBV_QPT_XRC_RECV QP ends with its last handle, and its completions stay.
 */
int rdmapmd_destroy_qp(struct rdmapmd_qp* qp);

/** Any thread. */
uint32_t rdmapmd_qp_num(const struct rdmapmd_qp* qp);

/** `mask` is a set of ibv_qp_attr_mask. Requests wait while the peer's MAC is found. */
int rdmapmd_modify_qp(struct rdmapmd_qp* qp, const struct ibv_qp_attr* attr, int mask);

int rdmapmd_query_qp(struct rdmapmd_qp* qp, struct ibv_qp_attr* attr);

/** For a UD QP. Attaching twice is as attaching once. */
int rdmapmd_attach_mcast(struct rdmapmd_qp* qp, const union ibv_gid* gid);

int rdmapmd_detach_mcast(struct rdmapmd_qp* qp, const union ibv_gid* gid);

/** More posts follow, on any QP of the group. The next post without it, flush or poll transmits them. */
#define RDMAPMD_MORE 1U
/** If any of the requests is refused, none is posted. */
#define RDMAPMD_ALL_OR_NONE 2U

/** `next` is ignored. rte_errno is ENOMEM if the queue is full.  `flags` is a set of the two above. */
uint16_t rdmapmd_post_send(struct rdmapmd_qp* qp, const struct ibv_send_wr* requests, uint16_t count,
                           unsigned flags);

/** A hint that sends to these QPs follow. It pays where thousands of QPs take turns. */
void rdmapmd_prefetch_qps(struct rdmapmd_qp* const* qps, uint16_t count);

/** `next` is ignored. rte_errno is ENOMEM if the queue is full, and EINVAL if the QP has an SRQ. */
uint16_t rdmapmd_post_recv(struct rdmapmd_qp* qp, const struct ibv_recv_wr* requests, uint16_t count);

/*
 * Connection management. An endpoint belongs to a group, and means what an rdma_cm_id means. No call
 * waits for the peer: results come as events while the group is polled.
 */

struct rdmapmd_cm_init {
  size_t size;
  void* context;
  enum rdma_port_space port_space;
};

struct rdmapmd_cm* rdmapmd_cm_create(struct rdmapmd_group* group, const struct rdmapmd_cm_init* init);

/** Rejects or disconnects as needed. Its waiting events go with it, and so do the requests among them. */
int rdmapmd_cm_destroy(struct rdmapmd_cm* cm);

/** The endpoint of a request starts with its listener's. */
void rdmapmd_cm_set_context(struct rdmapmd_cm* cm, void* context);

/**
 * Turns an option of the endpoint's address on or off. The rules are those of Linux's RDMA CM.
 *
 * RDMA_OPTION_ID_REUSEADDR lets endpoints that all have it bind one address and port, while none of them
 * listens. It can be turned on until the endpoint listens, and off until it is bound.
 *
 * RDMA_OPTION_ID_AFONLY keeps the endpoint to the IP version of its address, so that IPv4 and IPv6 can have a
 * listener each on one port. It can be set until the endpoint listens or has a peer. Unless it is set, it is
 * on for IPv4, and follows the sysctl net.ipv6.bindv6only for IPv6.
 *
 * @return 0, -EINVAL if it is too late, or -ENOSYS for any other option.
 */
int rdmapmd_cm_set_option(struct rdmapmd_cm* cm, int option, int on);

/**
 * Takes an address of the device, a wildcard, or a loopback address, which counts as a wildcard. Port 0
 * chooses one. Endpoints with different addresses can share a port.
 *
 * @return 0, -EADDRINUSE if another endpoint has that address and port, -EADDRNOTAVAIL if the port is shared
 * with a wildcard or the device lacks the address, or -EINVAL in shared memory for a link-local address
 * with no scope id.
 */
int rdmapmd_cm_bind(struct rdmapmd_cm* cm, const struct sockaddr* address);

/** A backlog with room for no request. */
#define RDMAPMD_CM_BACKLOG_FULL INT32_MIN

/**
 * `backlog` bounds the requests whose events are not yet handed out; 0 chooses. Peers repeat the others. A
 * later call changes it. An endpoint that is not bound gets 0.0.0.0 and a free port. One that shares its port
 * by RDMA_OPTION_ID_REUSEADDR fails as a bind without that option would.
 */
int rdmapmd_cm_listen(struct rdmapmd_cm* cm, int backlog);

/** Chooses the peer, and the path to it. That takes no traffic, so it gives no event. */
int rdmapmd_cm_resolve(struct rdmapmd_cm* cm, const struct sockaddr* peer);

/**
 * On InfiniBand, follows rdmapmd_cm_resolve() for any peer but the port itself. Of the record, the GID, LID,
 * P_Key, service level, MTU and rate of the way there count. -EOPNOTSUPP on any other link.
 */
int rdmapmd_cm_set_path(struct rdmapmd_cm* cm, const struct ibv_path_record* path);

/** In `conn.retry_count` and `conn.rnr_retry_count` it asks for no retries, in `ack_timeout` for no timer. */
#define RDMAPMD_CM_NONE 0x80

struct rdmapmd_cm_param {
  size_t size;
  /**
   * A QP of the same group, which the endpoint takes from RESET or INIT to RTS. Without one, `conn.qp_num`
   * and `qp_type` describe a QP that the caller moves, with rdmapmd_cm_qp_attr().
   */
  struct rdmapmd_qp* qp;
  enum ibv_qp_type qp_type;
  /**
   * A `retry_count` or `rnr_retry_count` of 0 chooses 7, with which the peer waits for a receive without
   * limit.
   */
  struct rdma_conn_param conn;
  uint8_t traffic_class;
  uint8_t ack_timeout; /**< as a QP's `timeout`; 0 chooses */
  uint8_t cm_retries;  /**< 1 to 15; 0 chooses */
};

/**
 * Sets the options of enhanced connection establishment (ECE) that the endpoint's REQ or REP will carry. A
 * REP repeats the vendor id of the REQ. iWARP and UD have no field for them.
 *
 * @return 0, or -EINVAL if `vendor_id` has more than 24 bits or `comp_mask` is not 0.
 */
int rdmapmd_cm_set_ece(struct rdmapmd_cm* cm, const struct ibv_ece* ece);

/** The ECE options of the peer's REQ or REP. They are zero until one has come. */
int rdmapmd_cm_peer_ece(struct rdmapmd_cm* cm, struct ibv_ece* ece);

/** For a UD QP this only asks for the peer's QP number and Q_Key. In XRC the initiator connects. */
int rdmapmd_cm_connect(struct rdmapmd_cm* cm, const struct rdmapmd_cm_param* param);

int rdmapmd_cm_accept(struct rdmapmd_cm* cm, const struct rdmapmd_cm_param* param);

/** The peer's event has the status 28, "consumer defined". */
int rdmapmd_cm_reject(struct rdmapmd_cm* cm, const void* private_data, uint8_t length);

/**
 * As rdmapmd_cm_reject(), with another of InfiniBand's REJ reasons. iWARP and the answer to a UD request have
 * no field for it.
 *
 * @return 0, or -EINVAL unless `reason` is 28 or 35, "vendor option not supported".
 */
int rdmapmd_cm_reject_with_reason(struct rdmapmd_cm* cm, uint16_t reason, const void* private_data,
                                  uint8_t length);

/**
 * Gives a request that is not yet answered to a group of the same device, which another thread may be
 * polling. That group gets the request's event, with a new endpoint and the same context. On success `cm` is
 * gone.
 */
int rdmapmd_cm_hand_over(struct rdmapmd_cm* cm, struct rdmapmd_group* group);

/** Answers RDMA_CM_EVENT_CONNECT_RESPONSE, once the caller has moved its own QP to RTS. */
int rdmapmd_cm_establish(struct rdmapmd_cm* cm);

/**
 * Reports IBV_EVENT_COMM_EST: the QP has received a packet, so the peer has the acceptance. The endpoint then
 * gives RDMA_CM_EVENT_ESTABLISHED without waiting for the peer's RTU.
 *
 * @return 0, -EISCONN if it is established already, or -EINVAL in any other state or for any other event.
 */
int rdmapmd_cm_notify(struct rdmapmd_cm* cm, enum ibv_event_type event);

/**
 * Moves the QP to the error state. Call it also after the peer has disconnected. If the peer never answers,
 * RDMA_CM_EVENT_DISCONNECTED has the status -ETIMEDOUT.
 */
int rdmapmd_cm_disconnect(struct rdmapmd_cm* cm);

/** Fills in `attr` and `mask` for the move to `attr->qp_state`. */
int rdmapmd_cm_qp_attr(struct rdmapmd_cm* cm, struct ibv_qp_attr* attr, int* mask);

/** The addresses and GIDs of both ends, as far as they are known. */
int rdmapmd_cm_query(struct rdmapmd_cm* cm, struct rdma_addr* addresses);

struct rdmapmd_cm_event {
  enum rdma_cm_event_type type;
  int status;            /**< a reject reason, or a negative errno */
  struct rdmapmd_cm* cm; /**< for a request a new one, which the caller destroys */
  void* context;
  enum ibv_qp_type qp_type;
  struct rdma_conn_param conn; /**< the peer's terms; `private_data` is NULL, since the bytes are below */
  struct ibv_ah_attr ah_attr;  /**< with `conn.qp_num` and `qkey`, where a UD peer is */
  uint32_t qkey;
  uint8_t private_data[224];
};

/** It moves no traffic. */
uint16_t rdmapmd_poll_cm_events(struct rdmapmd_group* group, struct rdmapmd_cm_event* events, uint16_t count);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
