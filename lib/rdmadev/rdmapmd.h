/* SPDX-License-Identifier: BSD-3-Clause */

/**
 * @file
 * The public API of rdmapmd: RDMA as a DPDK poll-mode driver.
 */

/**
 * @mainpage rdmapmd API reference
 *
 * rdmapmd is RDMA as a DPDK poll-mode driver. Its API is one C11 header, rdmapmd.h. Objects, attributes,
 * work requests (WRs) and completions mean what they mean in verbs, and use the structs and enums of
 * `<infiniband/verbs.h>` and `<rdma/rdma_cma.h>`. The library does not link libibverbs.
 *
 * A program opens a device, creates a poll group for each lcore, and creates its CQs, SRQs and QPs in those
 * groups. A device is either a card or the software adapter, which runs RoCEv2 on a DPDK port or over
 * shared memory.
 *
 * - @ref errors
 * - @ref version
 * - @ref devices
 * - @ref groups
 * - @ref app_port
 * - @ref events
 * - @ref memory
 * - @ref unpinned
 * - @ref ah
 * - @ref xrcd
 * - @ref cq
 * - @ref srq
 * - @ref qp
 * - @ref cm
 *
 * @section threads Threads
 *
 * Each function has a line that says which thread may call it.
 *
 * - *Any* thread may make the calls on a device, a PD, an XRC domain, a memory region, a memory window or
 *   an address handle.
 * - A poll group, with its CQs, SRQs, QPs and CM endpoints, belongs to one thread at a time: its *owner*.
 *   The library takes no lock for these, so the application must synchronise a change of owner.
 *
 * No thread may use an object while another destroys it. The library starts no thread, so a group of the
 * software adapter sends, acknowledges and retransmits only while it is polled.
 *
 * @section calls Control calls and data-path calls
 *
 * A *control* call checks its arguments. If it fails, it returns a negative errno or NULL, sets rte_errno
 * and changes nothing. It also logs the cause, which rdmapmd_error() returns. Besides the errors that it
 * lists, a control call can fail with ENOMEM if it must allocate memory, and with EIO or the errno of a
 * firmware status if it must send a command to a card. Destroying an object needs no memory.
 *
 * A call that is marked *data path* does not check its handles or pointers. Most take an array and return how
 * many of its elements they accepted or filled. If a post accepts fewer WRs than it was given, rte_errno says
 * why the next one was refused. Unless the queue was only full, rdmapmd_error() then has the cause in words.
 *
 * @section compatibility Compatibility
 *
 * A program that is built against one release runs on every later one. CHANGELOG.md lists the few steps
 * that an upgrade may need.
 *
 * A struct that begins with `size` can gain fields in a later release. Set `size` to the struct's `sizeof`,
 * and leave unused fields zero. The library accepts the size of any release. It treats the fields that a
 * program lacks as zero, and never reads or writes past `size`. A `size` that is smaller than the first
 * release's or larger than 4096 gives EINVAL. An input field that is not zero, and that the library is too
 * old to know, gives EOPNOTSUPP.
 */
#ifndef RDMAPMD_H
#define RDMAPMD_H

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

struct rte_mbuf;
struct rte_mempool;

/**
 * @struct rdmapmd_device
 * @ingroup devices
 * An open adapter, like `ibv_context`. It is opaque.
 */
struct rdmapmd_device;

/**
 * @struct rdmapmd_group
 * @ingroup groups
 * A poll group: the CQs, SRQs, QPs and CM endpoints that one thread drives. It is opaque.
 */
struct rdmapmd_group;

/**
 * @struct rdmapmd_pd
 * @ingroup memory
 * A protection domain (PD), like `ibv_pd`. It is opaque.
 */
struct rdmapmd_pd;

/**
 * @struct rdmapmd_pool_mr
 * @ingroup memory
 * The memory regions that cover a mempool. It is opaque.
 */
struct rdmapmd_pool_mr;

/**
 * @struct rdmapmd_xrcd
 * @ingroup xrcd
 * A handle to an XRC domain, like `ibv_xrcd`. It is opaque.
 */
struct rdmapmd_xrcd;

/**
 * @struct rdmapmd_cq
 * @ingroup cq
 * A completion queue (CQ), like `ibv_cq`. It is opaque.
 */
struct rdmapmd_cq;

/**
 * @struct rdmapmd_comp_channel
 * @ingroup cq
 * A completion channel: a descriptor on which a thread can wait for the notifications of some CQs.
 */
struct rdmapmd_comp_channel;

/**
 * @struct rdmapmd_srq
 * @ingroup srq
 * A shared receive queue (SRQ), like `ibv_srq`. It is opaque.
 */
struct rdmapmd_srq;

/**
 * @struct rdmapmd_qp
 * @ingroup qp
 * A queue pair (QP), like `ibv_qp`. It is opaque.
 */
struct rdmapmd_qp;

/**
 * @struct rdmapmd_cm
 * @ingroup cm
 * An endpoint of connection management, like `rdma_cm_id`. It is opaque.
 */
struct rdmapmd_cm;

/**
 * @defgroup version Version
 * The release that this header belongs to, for use in the preprocessor or in code.
 * @{
 */

/** The major number of the release. */
#define RDMAPMD_VERSION_MAJOR 0
/** The minor number of the release. */
#define RDMAPMD_VERSION_MINOR 1
/** The patch number of the release. */
#define RDMAPMD_VERSION_PATCH 0

/**
 * Packs a version into one integer, so that a later version compares greater.
 *
 * @param major
 *   The major number.
 * @param minor
 *   The minor number, 0 to 255.
 * @param patch
 *   The patch number, 0 to 255.
 */
#define RDMAPMD_VERSION_NUM(major, minor, patch) ((major) << 16 | (minor) << 8 | (patch))

/**
 * True if this header is of the given release or a later one, as in `#if RDMAPMD_VERSION_AT_LEAST(0, 1,
 * 0)`.
 *
 * @param major
 *   The major number.
 * @param minor
 *   The minor number, 0 to 255.
 * @param patch
 *   The patch number, 0 to 255.
 */
#define RDMAPMD_VERSION_AT_LEAST(major, minor, patch)                                          \
  (RDMAPMD_VERSION_NUM(RDMAPMD_VERSION_MAJOR, RDMAPMD_VERSION_MINOR, RDMAPMD_VERSION_PATCH) >= \
   RDMAPMD_VERSION_NUM(major, minor, patch))

/** @} */

/**
 * @defgroup errors Error messages
 * The cause of a failure in words. See also @ref calls.
 * @{
 */

/**
 * Describes the calling thread's latest failed control call or invalid WR.
 *
 * Thread: any.
 *
 * @return
 *   One line of text, which is empty if no call has failed. The thread's next failure overwrites it.
 */
const char* rdmapmd_error(void);

/**
 * Names a completion's status, like ibv_wc_status_str().
 *
 * Thread: any.
 *
 * @param status
 *   The status.
 * @return
 *   A constant string, also for a value that is unknown.
 */
const char* rdmapmd_wc_status_str(enum ibv_wc_status status);

/**
 * Names an asynchronous event, like ibv_event_type_str().
 *
 * Thread: any.
 *
 * @param event
 *   The event's type.
 * @return
 *   A constant string, also for a value that is unknown.
 */
const char* rdmapmd_event_str(enum ibv_event_type event);

/**
 * Names an event of connection management, like rdma_event_str().
 *
 * Thread: any.
 *
 * @param event
 *   The event's type.
 * @return
 *   A constant string, also for a value that is unknown.
 */
const char* rdmapmd_cm_event_str(enum rdma_cm_event_type event);

/**
 * Names the reason of a REJ.
 *
 * Thread: any.
 *
 * @param reason
 *   The `status` of an RDMA_CM_EVENT_REJECTED.
 * @return
 *   A constant string, also for a value that is unknown.
 */
const char* rdmapmd_reject_reason_str(int reason);

/** @} */

/**
 * @defgroup devices Devices
 * Opening an adapter, and reading its limits, addresses and counters.
 * @{
 */

/**
 * Opens an adapter.
 *
 * EAL must be running, except for `shm` and `udp`.
 *
 * | Example of devargs | Opens |
 * |---|---|
 * | `roce,port=0,ip=192.0.2.1/24` | The software adapter on a DPDK port |
 * | `shm` | The software adapter on shared memory |
 * | `udp` | The software adapter on the kernel's UDP sockets |
 * | `0000:03:00.0,ip=192.0.2.1/24` | The card at that PCI address, which is bound to `vfio-pci` |
 *
 * Thread: any.
 *
 * @param devargs
 *   A driver's name or a PCI address, followed by `,key=value` pairs. The manual lists each driver's keys.
 * @return
 *   The device, or NULL with rte_errno set to:
 *   - EINVAL: `devargs` is NULL or malformed, or has an unknown key, a repeated key or a wrong value.
 *   - ENODEV: there is no such driver, port or card, the card is not ready for use, or EAL is not running.
 *   - EBUSY: the port or the card has another owner.
 *   - EADDRINUSE: another process shares a port under the name that `share` gives.
 *   - ENOENT: there is no mempool with the name that `pool` gives.
 *   - ECANCELED: `dry_run` is set, and the devargs are good.
 *   - EOPNOTSUPP: `zero_copy` is set, and the port cannot send frames of several mbufs.
 *   - EPROTO: another process behind the device uses another version of the shared-memory protocol.
 *   - EXDEV: another process behind the device is in another IPC namespace.
 *   - ENOSYS: the kernel does not offer membarrier(2), which the software adapter needs.
 *   - EPERM: VFIO refuses to set up the IOMMU for the card.
 *   - ENOSPC: the system has too few interrupt vectors for the card.
 *   - ENOMEM: there is too little memory, or too little may be locked.
 *   - EIO: the card has failed. The errno of a failed system call or ethdev call is passed on too.
 */
struct rdmapmd_device* rdmapmd_open(const char* devargs);

/**
 * Closes a device.
 *
 * Thread: any.
 *
 * @param device
 *   The device.
 * @return
 *   0 on success, or:
 *   - -EINVAL: `device` is NULL.
 *   - -EBUSY: the device still has a poll group, a PD or an XRC domain.
 */
int rdmapmd_close(struct rdmapmd_device* device);

/** A device's identity and limits, as rdmapmd_query_device() reports them. */
struct rdmapmd_device_info {
  size_t size;                       /**< The caller sets this to the struct's `sizeof`. */
  const char* driver;                /**< The driver's name. */
  int socket_id;                     /**< The adapter's NUMA node, or SOCKET_ID_ANY. */
  uint32_t max_groups;               /**< The most poll groups that the device can have. */
  uint32_t max_inline_data;          /**< The largest `cap.max_inline_data` of a QP, in bytes. */
  enum ibv_transport_type transport; /**< IBV_TRANSPORT_IB, which includes RoCE, or IBV_TRANSPORT_IWARP. */
  struct ibv_device_attr attr;       /**< The limits and capabilities, as in ibv_query_device(). */
  uint64_t send_ops;                 /**< What an RC QP can post: a set of `ibv_qp_create_send_ops_flags`. */
};

/**
 * Gets a device's identity and limits, like ibv_query_device().
 *
 * Thread: any.
 *
 * @param device
 *   The device.
 * @param[in,out] info
 *   Receives the description. Set its `size` first.
 * @return
 *   0 on success, or:
 *   - -EINVAL: an argument is NULL, or `info->size` is wrong.
 */
int rdmapmd_query_device(struct rdmapmd_device* device, struct rdmapmd_device_info* info);

/**
 * Gets a port's state and attributes, like ibv_query_port().
 *
 * Thread: any.
 *
 * @param device
 *   The device.
 * @param port
 *   The port's number, counted from 1.
 * @param[out] attr
 *   Receives the attributes.
 * @return
 *   0 on success, or:
 *   - -EINVAL: an argument is NULL, or the device has no such port.
 *   - -EIO: the card has failed.
 */
int rdmapmd_query_port(struct rdmapmd_device* device, uint8_t port, struct ibv_port_attr* attr);

/** @cond INTERNAL */
/* rdma-core appends fields to ibv_port_attr, so only the caller knows its size. The library writes those up
 * to port_cap_flags2, and this wrapper zeroes the rest, as that of ibv_query_port() does. */
static inline int rdmapmd_query_port_zeroed(struct rdmapmd_device* device, uint8_t port,
                                            struct ibv_port_attr* attr) {
  if (attr) memset(attr, 0, sizeof *attr);
  return rdmapmd_query_port(device, port, attr);
}
#define rdmapmd_query_port(...) rdmapmd_query_port_zeroed(__VA_ARGS__)
/** @endcond */

/**
 * Gets an entry of a port's GID table, like ibv_query_gid_ex().
 *
 * iWARP has no GIDs, so there the table holds the device's IP addresses.
 *
 * Thread: any.
 *
 * @param device
 *   The device.
 * @param port
 *   The port's number, counted from 1.
 * @param index
 *   The index in the table, below the port's `gid_tbl_len`.
 * @param[out] entry
 *   Receives the GID and its type.
 * @return
 *   0 on success, or:
 *   - -EINVAL: an argument is NULL, or `port` or `index` is out of range.
 *   - -ENODATA: the entry is empty.
 */
int rdmapmd_query_gid(struct rdmapmd_device* device, uint8_t port, uint32_t index,
                      struct ibv_gid_entry* entry);

/**
 * Gets an entry of a port's P_Key table, like ibv_query_pkey().
 *
 * A port that is not InfiniBand has only the default P_Key, 0xffff.
 *
 * Thread: any.
 *
 * @param device
 *   The device.
 * @param port
 *   The port's number, counted from 1.
 * @param index
 *   The index in the table, below the port's `pkey_tbl_len`.
 * @param[out] pkey
 *   Receives the P_Key, in network byte order.
 * @return
 *   0 on success, or:
 *   - -EINVAL: an argument is NULL, or `port` or `index` is out of range.
 */
int rdmapmd_query_pkey(struct rdmapmd_device* device, uint8_t port, uint32_t index, __be16* pkey);

/** One of a device's counters. */
struct rdmapmd_xstat {
  const char* name; /**< The counter's name, which is valid until the device is closed. */
  uint64_t value;   /**< The count since the device was opened, or since rdmapmd_xstats_reset(). */
};

/**
 * Gets a device's counters, summed over its poll groups.
 *
 * A device gives the same counters in the same order each time. Those named `rx_drop_*` and `tx_drop_*`
 * count dropped frames by cause.
 *
 * Thread: any.
 *
 * @param device
 *   The device.
 * @param[out] xstats
 *   Receives the first `count` counters. It may be NULL if `count` is 0.
 * @param count
 *   The length of `xstats`.
 * @return
 *   The number of counters that the device has, which may be more than `count`, or:
 *   - -EINVAL: `device` is NULL, or `xstats` is NULL and `count` is not 0.
 *   - -ENOMEM: there is too little memory.
 */
int rdmapmd_xstats_get(struct rdmapmd_device* device, struct rdmapmd_xstat* xstats, unsigned count);

/**
 * Makes all of a device's counters start again from zero.
 *
 * Thread: any.
 *
 * @param device
 *   The device.
 * @return
 *   0 on success, or:
 *   - -EINVAL: `device` is NULL.
 *   - -ENOMEM: there is too little memory.
 */
int rdmapmd_xstats_reset(struct rdmapmd_device* device);

/** @} */

/**
 * @defgroup groups Poll groups
 * A poll group is the CQs, SRQs, QPs and CM endpoints that one thread drives, usually one lcore. Verbs has
 * no such object. A QP, its CQs and its SRQ are in one group, so the data path needs no lock.
 * @{
 */

/**
 * Creates a poll group.
 *
 * A device's first group also does the work of the whole device, such as ARP, and gets its port events. So
 * keep polling that group, and destroy it last.
 *
 * Thread: any.
 *
 * @param device
 *   The device.
 * @return
 *   The group, or NULL with rte_errno set to:
 *   - EINVAL: `device` is NULL.
 *   - ENOMEM: the device has `max_groups` groups already, or there is too little memory.
 *   - EMFILE: the process has no file descriptor left.
 *   - ENETDOWN: the device is on a port of another process, which has gone.
 */
struct rdmapmd_group* rdmapmd_create_group(struct rdmapmd_device* device);

/**
 * Destroys a poll group, and unregisters its DPDK service if it has one.
 *
 * Thread: the owner of the poll group.
 *
 * @param group
 *   The group.
 * @return
 *   0 on success, or:
 *   - -EINVAL: `group` is NULL.
 *   - -EBUSY: the group still has a CQ, an SRQ, a QP or a CM endpoint, or a connection request is on its
 *     way to it from rdmapmd_cm_hand_over(), or its service is running, or it is the device's first group
 *     and there are others.
 */
int rdmapmd_destroy_group(struct rdmapmd_group* group);

/**
 * Does a bounded amount of a group's work: it receives, transmits and runs timers.
 *
 * rdmapmd_poll_cq() does the same. On the software adapter, the passive side of an RDMA read or write must
 * call one of the two as well.
 *
 * Data path. Thread: the owner of the poll group.
 *
 * @param group
 *   The group.
 */
void rdmapmd_progress(struct rdmapmd_group* group);

/**
 * Transmits the WRs that were posted to a group's QPs with #RDMAPMD_MORE. On a card it rings their
 * doorbells.
 *
 * Data path. Thread: the owner of the poll group.
 *
 * @param group
 *   The group.
 */
void rdmapmd_flush(struct rdmapmd_group* group);

/**
 * Registers a poll group as a DPDK service.
 *
 * Each run of the service calls rdmapmd_progress() and then `work`. The caller maps the service to a
 * service core and starts it. While it runs, that core owns the group, so only `work` may use the group.
 * rdmapmd_destroy_group() unregisters the service.
 *
 * Thread: the owner of the poll group.
 *
 * @param group
 *   The group.
 * @param name
 *   The name of the service, which is not empty and is shorter than RTE_SERVICE_NAME_MAX.
 * @param work
 *   The application's function, or NULL.
 * @param context
 *   The argument of `work`.
 * @param[out] id
 *   Receives the service's id, for the `rte_service_*` functions.
 * @return
 *   0 on success, or:
 *   - -EINVAL: `group`, `name` or `id` is NULL, or the name is empty or too long.
 *   - -EEXIST: the group is a service already, or another service has the name.
 *   - -ENODEV: EAL is not running.
 *   - -ENOSPC: DPDK has its limit of services.
 */
int rdmapmd_register_service(struct rdmapmd_group* group, const char* name, void (*work)(void* context),
                             void* context, uint32_t* id);

/** What to give ppoll(), in order to sleep until a poll group has work. */
struct rdmapmd_wait {
  int fd;             /**< Becomes readable when there is work. It is -1 if the adapter cannot signal. */
  int64_t timeout_ns; /**< Poll the group again after this many nanoseconds at most. -1 is no limit. */
};

/**
 * Prepares a poll group for its thread to sleep instead of spinning.
 *
 * Call this before each sleep, and poll the group after the sleep. A card wakes the thread for a completion
 * only if the CQ is armed with rdmapmd_req_notify_cq().
 *
 * Data path. Thread: the owner of the poll group.
 *
 * @param group
 *   The group.
 * @param[out] wait
 *   Receives the file descriptor and the timeout for this one sleep.
 */
void rdmapmd_prepare_wait(struct rdmapmd_group* group, struct rdmapmd_wait* wait);

/**
 * Sets a callback that is shown each Ethernet frame that a poll group sends or receives, for packet
 * capture.
 *
 * Thread: the owner of the poll group.
 *
 * @param group
 *   The group.
 * @param tap
 *   The callback, or NULL to remove it. It runs on the group's thread, and gets `context`, the frame and
 *   the frame's size in bytes. The frame is valid only during the call.
 * @param context
 *   The first argument of `tap`.
 * @return
 *   0 on success, or:
 *   - -EINVAL: `group` is NULL.
 *   - -EOPNOTSUPP: the device is a card, whose frames the host does not see.
 */
int rdmapmd_set_tap(struct rdmapmd_group* group, void (*tap)(void* context, const void* frame, size_t size),
                    void* context);

/** @} */

/**
 * @defgroup app_port The application's own port
 * With the devarg `owner=app`, the software adapter does not configure, start or poll its DPDK port. The
 * application calls rte_eth_rx_burst() and rte_eth_tx_burst() itself, and passes frames to and from the
 * adapter.
 * @{
 */

/**
 * Gives a burst of received frames to a device with `owner=app`.
 *
 * The device takes and processes the unicast RoCEv2 frames for its addresses. Of ARP, neighbour discovery
 * and RoCE multicast it takes a copy. Any group accepts the frames of any QP. On a card or in shared
 * memory, the call takes nothing.
 *
 * Data path. Thread: the owner of the poll group.
 *
 * @param group
 *   The group.
 * @param[in,out] mbufs
 *   The frames. On return the array begins with those that were not taken, unchanged and in order. The
 *   caller still owns these.
 * @param count
 *   The number of frames.
 * @return
 *   The number of frames that were not taken.
 */
uint16_t rdmapmd_input(struct rdmapmd_group* group, struct rte_mbuf** mbufs, uint16_t count);

/**
 * Gets the frames that a device with `owner=app` has to transmit.
 *
 * The caller transmits them in order on one TX queue. It should keep those that the port refuses and offer
 * them again, since a drop costs a retransmission.
 *
 * Data path. Thread: the owner of the poll group.
 *
 * @param group
 *   The group.
 * @param[out] mbufs
 *   Receives the frames, which the caller then owns.
 * @param count
 *   The length of `mbufs`.
 * @return
 *   The number of frames. It is always 0 on any other device.
 */
uint16_t rdmapmd_output(struct rdmapmd_group* group, struct rte_mbuf** mbufs, uint16_t count);

/**
 * A callback that looks up a next hop's MAC address in the application's neighbour table.
 *
 * It must not call the library.
 *
 * Thread: the library calls it on the owner of the poll group.
 *
 * @param context
 *   The context that was given to rdmapmd_set_resolver().
 * @param next_hop
 *   The next hop's IP address as a GID. An IPv4 address is IPv4-mapped.
 * @param[out] mac
 *   Receives the MAC address.
 * @return
 *   0 if `mac` is set. After any other value the library asks again later.
 */
typedef int rdmapmd_resolver(void* context, const union ibv_gid* next_hop, uint8_t mac[6]);

/**
 * Makes a poll group get MAC addresses from a callback, in place of ARP and neighbour discovery.
 *
 * The group remembers the answers, so call this again when a MAC address has changed.
 *
 * Thread: the owner of the poll group.
 *
 * @param group
 *   The group.
 * @param resolver
 *   The callback, or NULL to go back to ARP and neighbour discovery.
 * @param context
 *   The first argument of `resolver`.
 * @return
 *   0 on success, or:
 *   - -EINVAL: `group` is NULL.
 *   - -EOPNOTSUPP: the device is a card, or is in shared memory.
 */
int rdmapmd_set_resolver(struct rdmapmd_group* group, rdmapmd_resolver* resolver, void* context);

/** @} */

/**
 * @defgroup events Asynchronous events
 * The affiliated and unaffiliated events of verbs. Each poll group has its own queue of them.
 * @{
 */

/** An asynchronous event, like `ibv_async_event`. */
struct rdmapmd_event {
  enum ibv_event_type type; /**< What has happened. It also says which member of `element` is valid. */
  union {
    struct rdmapmd_cq* cq;   /**< The CQ, for an event of a CQ. */
    struct rdmapmd_srq* srq; /**< The SRQ, for an event of an SRQ. */
    struct rdmapmd_qp* qp;   /**< The QP, for an event of a QP. */
    uint8_t port;            /**< The port's number, for an event of a port or of the device. */
  } element;                 /**< The object that the event is about. */
  void* context;             /**< The context that the CQ, SRQ or QP was created with. */
};

/**
 * Gets a poll group's asynchronous events, like ibv_get_async_event() but without blocking.
 *
 * Events need no acknowledgement. Destroying an object drops those of its events that are still queued.
 * This call moves no traffic, so poll the group too.
 *
 * Data path. Thread: the owner of the poll group.
 *
 * @param group
 *   The group.
 * @param[out] events
 *   Receives the events.
 * @param count
 *   The length of `events`.
 * @return
 *   The number of events.
 */
uint16_t rdmapmd_poll_events(struct rdmapmd_group* group, struct rdmapmd_event* events, uint16_t count);

/** @} */

/**
 * @defgroup memory Protection domains, memory regions and windows
 * Memory regions (MRs) and memory windows (MWs) are verbs' own structs, because WRs point to them. The
 * library does not use their fields `context`, `pd` and `handle`, so the caller may.
 * @{
 */

/**
 * Allocates a protection domain, like ibv_alloc_pd().
 *
 * Thread: any.
 *
 * @param device
 *   The device.
 * @return
 *   The PD, or NULL with rte_errno set to:
 *   - EINVAL: `device` is NULL.
 *   - ENOMEM: the device has `max_pd` PDs already, or there is too little memory.
 */
struct rdmapmd_pd* rdmapmd_alloc_pd(struct rdmapmd_device* device);

/**
 * Deallocates a protection domain, like ibv_dealloc_pd().
 *
 * Thread: any.
 *
 * @param pd
 *   The PD.
 * @return
 *   0 on success, or:
 *   - -EINVAL: `pd` is NULL.
 *   - -EBUSY: an MR, an MW, an address handle, an SRQ or a QP still uses the PD.
 */
int rdmapmd_dealloc_pd(struct rdmapmd_pd* pd);

/**
 * Registers a memory region, like ibv_reg_mr().
 *
 * The pages are faulted in. Keep them mapped, with the same rights, until the MR is deregistered.
 *
 * Thread: any.
 *
 * @param pd
 *   The PD of the MR.
 * @param addr
 *   The start of the memory.
 * @param length
 *   The size of the memory in bytes, which may be 0.
 * @param access
 *   A set of `ibv_access_flags` and #RDMAPMD_ACCESS_FLUSH_GLOBAL. Flags in IBV_ACCESS_OPTIONAL_RANGE are
 *   ignored.
 * @return
 *   The MR, with its `lkey` and `rkey`, or NULL with rte_errno set to:
 *   - EINVAL: `pd` is NULL, `addr` is NULL and `length` is not 0, the range wraps around or exceeds
 *     `max_mr_size`, or `access` has remote write or atomic access without IBV_ACCESS_LOCAL_WRITE.
 *   - EOPNOTSUPP: `access` has a flag that is not supported, such as IBV_ACCESS_ON_DEMAND.
 *   - EFAULT: the memory is not all mapped with the rights that `access` needs.
 *   - ENOMEM: the device has `max_mr` MRs already, or there is too little memory, or a card cannot pin the
 *     pages.
 *   - EIO: the card has failed.
 */
struct ibv_mr* rdmapmd_reg_mr(struct rdmapmd_pd* pd, void* addr, size_t length, unsigned access);

/**
 * Registers a memory region at a chosen I/O virtual address, like ibv_reg_mr_iova().
 *
 * Both SGEs and remote accesses then name the memory by addresses that start at `iova`. Otherwise this is
 * rdmapmd_reg_mr().
 *
 * Thread: any.
 *
 * @param pd
 *   The PD of the MR.
 * @param addr
 *   The start of the memory.
 * @param length
 *   The size of the memory in bytes, which may be 0.
 * @param iova
 *   The address that stands for `addr`. IBV_ACCESS_ZERO_BASED replaces it with 0.
 * @param access
 *   A set of `ibv_access_flags`.
 * @return
 *   The MR, with its `lkey` and `rkey`, or NULL with rte_errno set to:
 *   - EINVAL: as for rdmapmd_reg_mr(), or the range at `iova` wraps around.
 *   - EOPNOTSUPP: `access` has a flag that is not supported.
 *   - EFAULT: the memory is not all mapped with the rights that `access` needs.
 *   - ENOMEM: the device has `max_mr` MRs already, or there is too little memory, or a card cannot pin the
 *     pages.
 *   - EIO: the card has failed.
 */
struct ibv_mr* rdmapmd_reg_mr_iova(struct rdmapmd_pd* pd, void* addr, size_t length, uint64_t iova,
                                   unsigned access);

/**
 * Changes a memory region's range, PD or access rights, like ibv_rereg_mr().
 *
 * The MR keeps its `lkey` and `rkey`, except on mlx5, where it gets new ones.
 *
 * Thread: any.
 *
 * @param mr
 *   The MR.
 * @param flags
 *   What to change: a set of `ibv_rereg_mr_flags` that is not empty.
 * @param pd
 *   The new PD, for IBV_REREG_MR_CHANGE_PD.
 * @param addr
 *   The new start, for IBV_REREG_MR_CHANGE_TRANSLATION. It is also the new IOVA, unless the MR is
 *   zero-based.
 * @param length
 *   The new size in bytes, for IBV_REREG_MR_CHANGE_TRANSLATION.
 * @param access
 *   The new set of `ibv_access_flags`, for IBV_REREG_MR_CHANGE_ACCESS.
 * @return
 *   0 on success, or:
 *   - -EINVAL: `mr` is NULL, `flags` is wrong, the PD is of another device, or as for rdmapmd_reg_mr().
 *   - -EOPNOTSUPP: `access` has a flag that is not supported.
 *   - -EFAULT: the memory is not all mapped with the rights that the MR needs.
 *   - -EBUSY: the MR is in use, as for rdmapmd_dereg_mr().
 *   - -ENOMEM: there is too little memory, or a card cannot pin the pages.
 *   - -EIO: the card has failed.
 */
int rdmapmd_rereg_mr(struct ibv_mr* mr, int flags, struct rdmapmd_pd* pd, void* addr, size_t length,
                     unsigned access);

/**
 * Deregisters a memory region, like ibv_dereg_mr().
 *
 * Once this has succeeded, the adapter does not touch the memory. WRs that still use its keys fail.
 *
 * Thread: any.
 *
 * @param mr
 *   The MR.
 * @return
 *   0 on success, or:
 *   - -EINVAL: `mr` is NULL.
 *   - -EBUSY: an MW is bound to the MR. With the devarg `zero_copy`, it can also be that the port still
 *     holds a frame that points into the MR: poll the groups, and try again.
 */
int rdmapmd_dereg_mr(struct ibv_mr* mr);

/**
 * Registers the memory of a pool of mbufs for local access, so that WRs can be posted from its mbufs.
 *
 * The pool may also feed an SRQ, so a server can answer in the mbuf that brought the request. See
 * rdmapmd_mbuf_sges().
 *
 * Thread: any.
 *
 * @param pd
 *   The PD of the QPs that will use the mbufs.
 * @param pool
 *   The pool, which must outlive the registration.
 * @return
 *   The registration, or NULL with rte_errno set to:
 *   - EINVAL: an argument is NULL, or the pool is not one of mbufs.
 *   - EOPNOTSUPP: the pool has pinned external buffers.
 *   - ENOMEM or EIO: as for rdmapmd_reg_mr().
 */
struct rdmapmd_pool_mr* rdmapmd_reg_pool(struct rdmapmd_pd* pd, struct rte_mempool* pool);

/**
 * Deregisters a pool of mbufs.
 *
 * Thread: any.
 *
 * @param pool_mr
 *   The registration.
 * @return
 *   0 on success, or:
 *   - -EINVAL: `pool_mr` is NULL.
 *   - -EBUSY: as for rdmapmd_dereg_mr(). Post from the pool no more, and call this again.
 */
int rdmapmd_dereg_pool(struct rdmapmd_pool_mr* pool_mr);

/**
 * Makes the SGE list for the data of an mbuf, with one SGE for each segment that is not empty.
 *
 * The mbuf stays the caller's. Put it in the WR's `wr_id`, and free it when the WR completes.
 *
 * Data path. Thread: any.
 *
 * @param pool_mr
 *   The registration of the pool that holds the data.
 * @param mbuf
 *   The mbuf, which may be chained or indirect.
 * @param[out] sges
 *   Receives the SGEs.
 * @param count
 *   The length of `sges`.
 * @return
 *   The number of SGEs, for `num_sge`. A post refuses these negative values:
 *   - -E2BIG: the mbuf has more segments than `count`.
 *   - -EFAULT: the data of a segment is not in the pool.
 */
int rdmapmd_mbuf_sges(const struct rdmapmd_pool_mr* pool_mr, const struct rte_mbuf* mbuf,
                      struct ibv_sge* sges, int count);

/**
 * Allocates a memory window, like ibv_alloc_mw().
 *
 * An MW of either type is bound by posting IBV_WR_BIND_MW. Its R_Key is then `mw->rkey` with the low byte
 * replaced by that of the WR's `bind_mw.rkey`. A type 2 MW can be used or invalidated only by the QP that
 * bound it, or by that QP's peer.
 *
 * Thread: any.
 *
 * @param pd
 *   The PD of the MW.
 * @param type
 *   IBV_MW_TYPE_1 or IBV_MW_TYPE_2.
 * @return
 *   The MW, which is not bound, or NULL with rte_errno set to:
 *   - EINVAL: `pd` is NULL, or `type` is unknown.
 *   - EOPNOTSUPP: the adapter has no MWs, or none of this type.
 *   - ENOMEM: the device has `max_mw` MWs already, or there is too little memory.
 *   - EIO: the card has failed.
 */
struct ibv_mw* rdmapmd_alloc_mw(struct rdmapmd_pd* pd, enum ibv_mw_type type);

/**
 * Deallocates a memory window, bound or not, like ibv_dealloc_mw().
 *
 * Once this has returned, no access passes through the MW.
 *
 * Thread: any.
 *
 * @param mw
 *   The MW.
 * @return
 *   0 on success, or:
 *   - -EINVAL: `mw` is NULL.
 */
int rdmapmd_dealloc_mw(struct ibv_mw* mw);

/** @} */

/**
 * @defgroup ah Address handles
 * An address handle (AH) is the destination of UD sends. It is verbs' own struct, because WRs point to it.
 * The library does not use its fields `context`, `pd` and `handle`, so the caller may.
 * @{
 */

/**
 * Creates an address handle, like ibv_create_ah().
 *
 * Thread: any.
 *
 * @param pd
 *   The PD of the AH. Only QPs of this PD can use it.
 * @param attr
 *   The address vector. RoCE needs `is_global` and a GRH.
 * @return
 *   The AH, or NULL with rte_errno set to:
 *   - EINVAL: an argument is NULL, or the address vector is not valid for the port.
 *   - ENETUNREACH: the device has no route to the destination.
 *   - EOPNOTSUPP: the adapter has no UD.
 *   - ENOMEM: the device has `max_ah` AHs already, or there is too little memory.
 */
struct ibv_ah* rdmapmd_create_ah(struct rdmapmd_pd* pd, const struct ibv_ah_attr* attr);

/**
 * Destroys an address handle, like ibv_destroy_ah().
 *
 * WRs that are posted already keep their destination.
 *
 * Thread: any.
 *
 * @param ah
 *   The AH.
 * @return
 *   0 on success, or:
 *   - -EINVAL: `ah` is NULL.
 */
int rdmapmd_destroy_ah(struct ibv_ah* ah);

/** @} */

/**
 * @defgroup unpinned Registered memory that may be unmapped
 * The software adapter does not pin pages, so an MR must stay mapped with the rights that it was registered
 * with. These calls are for a layer that cannot promise that, such as the libibverbs facade. An access that
 * they stop fails in the same way as an access with a wrong key. A card pins its pages, and needs none of
 * this.
 * @{
 */

/**
 * Prepares a device for rdmapmd_fail_access().
 *
 * Each send then reads both ends of its payload first, which has a small cost.
 *
 * Thread: any.
 *
 * @param device
 *   The device.
 * @return
 *   0 on success, or:
 *   - -EINVAL: `device` is NULL.
 *   - -EOPNOTSUPP: the device is a card.
 */
int rdmapmd_expect_faults(struct rdmapmd_device* device);

/**
 * Turns a page fault in registered memory into a failed WR or a failed remote access.
 *
 * Call this from a handler of SIGSEGV or SIGBUS when the fault is at a registered address. The handler must
 * be installed with SA_SIGINFO and SA_NODEFER. If the library made the access, this call does not return:
 * the thread resumes in the library, which fails the access. Otherwise it returns, and does nothing.
 *
 * Data path. Thread: any, in the signal handler.
 *
 * @param signal_context
 *   The handler's third argument.
 */
void rdmapmd_fail_access(void* signal_context);

/**
 * Stops new accesses to a part of a memory region, before that part is unmapped.
 *
 * An MR has one revoked range, so what lies between this part and an earlier one is revoked too. That lasts
 * until rdmapmd_rereg_mr() with IBV_REREG_MR_CHANGE_TRANSLATION. Accesses that have begun go on, and
 * rdmapmd_quiesce() waits for them. This call takes no lock and allocates nothing. On a card it does
 * nothing.
 *
 * Data path. Thread: any.
 *
 * @param mr
 *   The MR.
 * @param addr
 *   The start of the part, as a virtual address of this process.
 * @param length
 *   The size of the part in bytes.
 */
void rdmapmd_revoke_pages(struct ibv_mr* mr, const void* addr, size_t length);

/**
 * Waits until the accesses to registered memory that are in progress have ended, for one second at most.
 *
 * Pages that were revoked before this call may then be unmapped. On a card it does nothing.
 *
 * Data path. Thread: any.
 *
 * @param device
 *   The device.
 */
void rdmapmd_quiesce(struct rdmapmd_device* device);

/** @} */

/**
 * @defgroup xrcd XRC domains
 * An XRC domain holds XRC SRQs, and the target QPs (IBV_QPT_XRC_RECV) that can reach them.
 * @{
 */

/**
 * Opens an XRC domain, like ibv_open_xrcd().
 *
 * The domain of a file belongs to the file's inode, and is shared by all who open it on this device. A
 * domain ends when its last handle is closed.
 *
 * Thread: any.
 *
 * @param device
 *   The device.
 * @param fd
 *   An open file, or -1 for a new, private domain. The library keeps a duplicate, so the caller may close
 *   it.
 * @param oflags
 *   O_CREAT and O_EXCL, as in open(2). They are ignored for a private domain.
 * @return
 *   A handle to the domain, or NULL with rte_errno set to:
 *   - EINVAL: `device` is NULL.
 *   - EOPNOTSUPP: the device lacks IBV_DEVICE_XRC.
 *   - EBADF: `fd` is not open.
 *   - ENOENT: the file has no domain, and O_CREAT is not given.
 *   - EEXIST: the file has a domain, and O_EXCL is given.
 *   - EBUSY: another process of the software adapter has been stopped in an XRC call for 10 seconds.
 *   - EMFILE: the process has no file descriptor left.
 *   - ENOMEM: the device has its limit of domains or of processes that use XRC, or there is too little
 *     memory.
 */
struct rdmapmd_xrcd* rdmapmd_open_xrcd(struct rdmapmd_device* device, int fd, int oflags);

/**
 * Closes a handle to an XRC domain, like ibv_close_xrcd().
 *
 * Thread: any.
 *
 * @param xrcd
 *   The handle.
 * @return
 *   0 on success, or:
 *   - -EINVAL: `xrcd` is NULL.
 *   - -EBUSY: an SRQ or a QP still uses this handle.
 */
int rdmapmd_close_xrcd(struct rdmapmd_xrcd* xrcd);

/** @} */

/**
 * @defgroup cq Completion queues
 * A WR keeps its slot in its work queue until its completion, or a later one of the same queue, is polled.
 * So a CQ that is as large as its work queues cannot overrun. One that does overrun raises
 * IBV_EVENT_CQ_ERR.
 * @{
 */

/** The attributes of a new CQ. */
struct rdmapmd_cq_init {
  size_t size;      /**< The caller sets this to the struct's `sizeof`. */
  void* context;    /**< The caller's pointer, which the CQ's events and notifications carry. */
  uint32_t entries; /**< The least number of CQEs, 1 to `max_cqe`. The actual number is written back. */
  /** The completion channel that peers signal when the CQ is armed, or NULL. */
  struct rdmapmd_comp_channel* channel;
};

/**
 * Creates a completion queue, like ibv_create_cq().
 *
 * Thread: the owner of the poll group.
 *
 * @param group
 *   The poll group of the CQ.
 * @param[in,out] init
 *   The attributes. The actual `entries` is written back.
 * @return
 *   The CQ, or NULL with rte_errno set to:
 *   - EINVAL: an argument is NULL, or `size` or `entries` is out of range.
 *   - EOPNOTSUPP: `init` uses a field that this library does not know.
 *   - ENOMEM: the device has `max_cq` CQs already, or there is too little memory.
 *   - EIO: the card has failed.
 */
struct rdmapmd_cq* rdmapmd_create_cq(struct rdmapmd_group* group, struct rdmapmd_cq_init* init);

/**
 * Destroys a completion queue, like ibv_destroy_cq().
 *
 * Thread: the owner of the poll group.
 *
 * @param cq
 *   The CQ.
 * @return
 *   0 on success, or:
 *   - -EINVAL: `cq` is NULL.
 *   - -EBUSY: a QP or an XRC SRQ still uses the CQ.
 */
int rdmapmd_destroy_cq(struct rdmapmd_cq* cq);

/**
 * Changes the size of a completion queue, and keeps its CQEs, like ibv_resize_cq().
 *
 * Thread: the owner of the poll group.
 *
 * @param cq
 *   The CQ.
 * @param[in,out] entries
 *   The least number of CQEs, 1 to `max_cqe`. The actual number is written back.
 * @return
 *   0 on success, or:
 *   - -EINVAL: an argument is NULL, `entries` is out of range, or the CQ holds more CQEs than that.
 *   - -EOPNOTSUPP: the adapter cannot resize a CQ.
 *   - -ENOMEM: there is too little memory.
 *   - -EIO: the card has failed.
 */
int rdmapmd_resize_cq(struct rdmapmd_cq* cq, uint32_t* entries);

/**
 * Arms a completion queue for one notification, like ibv_req_notify_cq().
 *
 * rdmapmd_poll_notifications() reports the notification.
 *
 * Data path. Thread: the owner of the poll group.
 *
 * @param cq
 *   The CQ.
 * @param solicited_only
 *   0 to be notified of the next completion. Otherwise only a solicited completion or an error notifies.
 */
void rdmapmd_req_notify_cq(struct rdmapmd_cq* cq, int solicited_only);

/**
 * Gets the notifications of a poll group's armed CQs, like ibv_get_cq_event() but without blocking.
 *
 * Notifications need no acknowledgement. This call moves no traffic, so poll the group too.
 *
 * Data path. Thread: the owner of the poll group.
 *
 * @param group
 *   The group.
 * @param[out] contexts
 *   Receives the `context` of each CQ that has a notification.
 * @param count
 *   The length of `contexts`.
 * @return
 *   The number of notifications.
 */
uint16_t rdmapmd_poll_notifications(struct rdmapmd_group* group, void** contexts, uint16_t count);

/**
 * Creates a completion channel, for a thread that sleeps while another thread owns the poll group.
 *
 * On shared memory, a peer signals the channel when it sends a packet that should complete a WR on one of the
 * channel's armed CQs. The waiting thread can then poll the group itself, so no other thread has to wake
 * first. That is only a short cut. Whoever finds a notification with rdmapmd_poll_notifications() must still
 * call rdmapmd_signal_comp_channel() for a thread that may be waiting, and a signal may come with no
 * notification.
 *
 * Thread: any.
 *
 * @param device
 *   The device.
 * @return
 *   The channel, or NULL with rte_errno set to:
 *   - EINVAL: `device` is NULL.
 *   - EMFILE: there is no descriptor left.
 *   - ENOMEM: the device has 65,536 channels already, or there is too little memory.
 */
struct rdmapmd_comp_channel* rdmapmd_create_comp_channel(struct rdmapmd_device* device);

/**
 * Destroys a completion channel, and closes its descriptor.
 *
 * Thread: any.
 *
 * @param channel
 *   The channel.
 * @return
 *   0, or a negative errno:
 *   - -EINVAL: `channel` is NULL.
 *   - -EBUSY: a CQ uses the channel.
 */
int rdmapmd_destroy_comp_channel(struct rdmapmd_comp_channel* channel);

/**
 * Gets a completion channel's descriptor, which is readable while the channel has a signal. The caller may
 * poll it and set O_NONBLOCK, but must neither read nor close it.
 *
 * Thread: any.
 *
 * @param channel
 *   The channel.
 * @return
 *   The descriptor.
 */
int rdmapmd_comp_channel_fd(const struct rdmapmd_comp_channel* channel);

/**
 * Signals a completion channel. It does nothing if the channel has been signalled since its last reset.
 *
 * Thread: any.
 *
 * @param channel
 *   The channel.
 */
void rdmapmd_signal_comp_channel(struct rdmapmd_comp_channel* channel);

/**
 * Takes a completion channel's signal. No other signal comes until rdmapmd_reset_comp_channel().
 *
 * Thread: any. It is a cancellation point.
 *
 * @param channel
 *   The channel.
 * @param may_block
 *   If it is not 0, the call waits for a signal, unless the descriptor has O_NONBLOCK.
 * @return
 *   0, or a negative errno:
 *   - -EAGAIN: there is no signal.
 *   - -EINTR: a signal handler has interrupted the wait.
 */
int rdmapmd_wait_comp_channel(struct rdmapmd_comp_channel* channel, int may_block);

/**
 * Acts as if a signal had come and been taken, unless the channel has been signalled since its last reset.
 *
 * A thread that is about to poll for a notification calls this, so that nobody pays for a signal meanwhile.
 * It makes no system call.
 *
 * Thread: any.
 *
 * @param channel
 *   The channel.
 * @return
 *   1 if it did, and rdmapmd_reset_comp_channel() must then follow. Otherwise 0.
 */
int rdmapmd_mask_comp_channel(struct rdmapmd_comp_channel* channel);

/**
 * Lets a completion channel be signalled again, after its signal was taken. Peers sent no signal meanwhile,
 * so afterwards poll the groups of the CQs that are still armed.
 *
 * Thread: any.
 *
 * @param channel
 *   The channel.
 */
void rdmapmd_reset_comp_channel(struct rdmapmd_comp_channel* channel);

/**
 * Gets work completions, like ibv_poll_cq(), and drives the CQ's poll group.
 *
 * So a thread that polls a CQ need not call rdmapmd_progress() too. The software adapter skips that work if
 * the CQ holds `count` completions already, and a card's driver does only part of it unless the CQ is empty.
 *
 * Data path. Thread: the owner of the poll group.
 *
 * @param cq
 *   The CQ.
 * @param[out] completions
 *   Receives the completions, the oldest first.
 * @param count
 *   The length of `completions`.
 * @return
 *   The number of completions.
 */
uint16_t rdmapmd_poll_cq(struct rdmapmd_cq* cq, struct ibv_wc* completions, uint16_t count);

/**
 * Finds the QP of a completion, in constant time. rdmapmd_qp_context() then leads to the caller's own state.
 *
 * Data path. Thread: the owner of the poll group.
 *
 * @param cq
 *   The CQ that gave the completion.
 * @param wc
 *   The completion.
 * @return
 *   The QP, or NULL if it has been destroyed since the poll, or is an XRC target.
 */
struct rdmapmd_qp* rdmapmd_wc_qp(const struct rdmapmd_cq* cq, const struct ibv_wc* wc);

/** A flag in `ibv_wc.wc_flags`: `wr_id` is an mbuf of a mempool-fed SRQ. See rdmapmd_wc_mbuf(). */
#define RDMAPMD_WC_MBUF (1U << 31)

/**
 * Gets the mbuf of a receive completion of a mempool-fed SRQ.
 *
 * The caller owns the mbuf and must free it, also when the completion's status is an error. After a
 * successful IBV_WC_RECV, the mbuf's data is the message and its lengths are set.
 *
 * Data path. Thread: any.
 *
 * @param wc
 *   A completion from rdmapmd_poll_cq().
 * @return
 *   The mbuf, or NULL if the completion lacks #RDMAPMD_WC_MBUF.
 */
static inline struct rte_mbuf* rdmapmd_wc_mbuf(const struct ibv_wc* wc) {
  return (struct rte_mbuf*)(uintptr_t)((wc->wc_flags & RDMAPMD_WC_MBUF) != 0 ? wc->wr_id : 0);
}

/** @} */

/**
 * @defgroup srq Shared receive queues
 * An SRQ holds the receive WRs of many QPs. Messages of different QPs interleave, so its WRs can complete
 * out of order.
 * @{
 */

/** The attributes of a new SRQ. */
struct rdmapmd_srq_init {
  size_t size;   /**< The caller sets this to the struct's `sizeof`. */
  void* context; /**< The caller's pointer, which the SRQ's events carry. */
  /**
   * The PD of the receive buffers. In XRC, the RDMA reads, RDMA writes and atomics that name the SRQ are
   * checked against it too.
   */
  struct rdmapmd_pd* pd;
  enum ibv_srq_type type; /**< IBV_SRQT_BASIC or IBV_SRQT_XRC. */
  /**
   * The sizes. The actual `max_wr` and `max_sge` are written back. `max_wr` may be 0 only in XRC.
   * `srq_limit` is ignored.
   */
  struct ibv_srq_attr attr;
  /**
   * NULL, or a pool of mbufs from which the driver keeps the SRQ full, with one mbuf for each receive WR.
   * The pool needs no MR, and must outlive the SRQ. See rdmapmd_wc_mbuf().
   */
  struct rte_mempool* pool;
  struct rdmapmd_xrcd* xrcd; /**< For IBV_SRQT_XRC: the SRQ's domain. */
  struct rdmapmd_cq* cq;     /**< For IBV_SRQT_XRC: the CQ of its completions, in the same poll group. */
};

/**
 * Creates a shared receive queue, like ibv_create_srq_ex().
 *
 * Thread: the owner of the poll group.
 *
 * @param group
 *   The poll group of the SRQ.
 * @param[in,out] init
 *   The attributes. The actual `attr` is written back.
 * @return
 *   The SRQ, or NULL with rte_errno set to:
 *   - EINVAL: an argument is NULL, a size is out of range, the PD or the XRC domain is missing or of
 *     another device, an XRC SRQ has no CQ of `group`, or the pool's mbufs have no data room.
 *   - EOPNOTSUPP: the adapter does not have this type of SRQ, a card is given a pool with external buffers,
 *     or `init` uses a field that this library does not know.
 *   - ENOMEM: the device has `max_srq` SRQs already, or there is too little memory.
 *   - EIO: the card has failed.
 */
struct rdmapmd_srq* rdmapmd_create_srq(struct rdmapmd_group* group, struct rdmapmd_srq_init* init);

/**
 * Destroys a shared receive queue, like ibv_destroy_srq().
 *
 * The completions of an XRC SRQ are removed from its CQ. The mbufs that a mempool-fed SRQ holds return to
 * their pool.
 *
 * Thread: the owner of the poll group.
 *
 * @param srq
 *   The SRQ.
 * @return
 *   0 on success, or:
 *   - -EINVAL: `srq` is NULL.
 *   - -EBUSY: a QP still uses the SRQ.
 */
int rdmapmd_destroy_srq(struct rdmapmd_srq* srq);

/**
 * Gets the number of an XRC SRQ, like ibv_get_srq_num().
 *
 * Thread: the owner of the poll group.
 *
 * @param srq
 *   The SRQ.
 * @param[out] number
 *   Receives the number, which a sender gives as `qp_type.xrc.remote_srqn` in its WRs.
 * @return
 *   0 on success, or:
 *   - -EINVAL: an argument is NULL.
 *   - -EOPNOTSUPP: the SRQ is not an XRC SRQ.
 */
int rdmapmd_get_srq_num(struct rdmapmd_srq* srq, uint32_t* number);

/**
 * Arms a shared receive queue's limit event, resizes the queue, or both, like ibv_modify_srq().
 *
 * An armed SRQ raises one IBV_EVENT_SRQ_LIMIT_REACHED when a WR is consumed and fewer than `srq_limit`
 * remain. It is then disarmed. Resizing keeps the posted WRs in order.
 *
 * Thread: the owner of the poll group.
 *
 * @param srq
 *   The SRQ.
 * @param attr
 *   The new `srq_limit` and `max_wr`.
 * @param mask
 *   Which of the two to change: a set of `ibv_srq_attr_mask`.
 * @return
 *   0 on success, or:
 *   - -EINVAL: an argument is NULL, `mask` has an unknown bit, `max_wr` is out of range or below the number
 *     of posted WRs, or the limit would exceed `max_wr`.
 *   - -EOPNOTSUPP: `mask` has IBV_SRQ_MAX_WR, and the device lacks IBV_DEVICE_SRQ_RESIZE.
 *   - -ENOMEM: there is too little memory.
 *   - -EIO: the card has failed.
 */
int rdmapmd_modify_srq(struct rdmapmd_srq* srq, const struct ibv_srq_attr* attr, int mask);

/**
 * Gets a shared receive queue's sizes and limit, like ibv_query_srq().
 *
 * Thread: the owner of the poll group.
 *
 * @param srq
 *   The SRQ.
 * @param[out] attr
 *   Receives the attributes. `srq_limit` is 0 unless the SRQ is armed.
 * @return
 *   0 on success, or:
 *   - -EINVAL: an argument is NULL.
 *   - -EIO: the card has failed.
 */
int rdmapmd_query_srq(struct rdmapmd_srq* srq, struct ibv_srq_attr* attr);

/**
 * Posts receive WRs to a shared receive queue, like ibv_post_srq_recv().
 *
 * The WRs and their SGE lists are copied.
 *
 * Data path. Thread: the owner of the poll group.
 *
 * @param srq
 *   The SRQ.
 * @param requests
 *   An array of WRs. Their `next` fields are ignored.
 * @param count
 *   The number of WRs.
 * @return
 *   The number of WRs that were posted, from the start of the array. If that is less than `count`,
 *   rte_errno says why the next one was refused:
 *   - ENOMEM: the SRQ is full.
 *   - EINVAL: the WR has too many SGEs, or the SRQ is fed from a mempool.
 */
uint16_t rdmapmd_post_srq_recv(struct rdmapmd_srq* srq, const struct ibv_recv_wr* requests, uint16_t count);

/** @} */

/**
 * @defgroup qp Queue pairs
 * QPs of the types RC, UC, UD and XRC. The application connects a QP with rdmapmd_modify_qp(), as in verbs,
 * or leaves that to @ref cm "connection management".
 * @{
 */

/** The attributes of a new QP. */
struct rdmapmd_qp_init {
  size_t size;           /**< The caller sets this to the struct's `sizeof`. */
  void* context;         /**< The caller's pointer, which the QP's events carry. */
  struct rdmapmd_pd* pd; /**< The QP's PD. */
  enum ibv_qp_type type; /**< IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND or IBV_QPT_XRC_RECV. */
  int sq_sig_all;        /**< If it is not 0, every send WR is signaled. */
  struct rdmapmd_cq* send_cq; /**< The CQ of the send queue. */
  struct rdmapmd_cq* recv_cq; /**< The CQ of the receive queue. It may be `send_cq`. */
  struct rdmapmd_srq* srq;    /**< NULL, or a basic SRQ. With one, the receive sizes in `cap` are ignored. */
  struct ibv_qp_cap cap;      /**< The least sizes of the queues. The actual sizes are written back. */
  struct rdmapmd_xrcd* xrcd;  /**< For IBV_QPT_XRC_RECV: the QP's domain. */
  /**
   * For IBV_QPT_RC: 0, or the interval in milliseconds at which the QP checks that its peer is alive.
   *
   * While `send_cq` is polled, or is armed and the group sleeps, the library sends an RDMA write of no bytes
   * at this interval. So the peer's QP must allow remote writes, as those that connection management connects
   * do, and `send_cq` needs room for one more CQE, which the caller never sees. If the write runs out of
   * retries, the QP enters the error state and raises IBV_EVENT_QP_FATAL, and its endpoint gets
   * RDMA_CM_EVENT_DISCONNECTED.
   */
  uint32_t keepalive_ms;
};

/**
 * Creates a queue pair in the RESET state, like ibv_create_qp_ex().
 *
 * An XRC initiator (IBV_QPT_XRC_SEND) ignores `recv_cq` and `srq`. An XRC target (IBV_QPT_XRC_RECV) has no
 * queues, and uses only `context` and `xrcd`. Each request that reaches it is executed by the poll group of
 * the SRQ that the request names.
 *
 * Thread: the owner of the poll group.
 *
 * @param group
 *   The poll group of the QP, which must also be that of its CQs and its SRQ.
 * @param[in,out] init
 *   The attributes. The actual `cap` is written back.
 * @return
 *   The QP, or NULL with rte_errno set to:
 *   - EINVAL: an argument is NULL, a size is out of range, the PD or the XRC domain is missing or of
 *     another device, a CQ is missing, a CQ or the SRQ is of another group, the SRQ is an XRC SRQ, or
 *     a QP that is not RC has a keepalive.
 *   - EOPNOTSUPP: the adapter does not have this type of QP, or `init` uses a field that this library does
 *     not know.
 *   - ENOMEM: the device or the group has its limit of QPs, or there is too little memory.
 *   - EBUSY: for an XRC target, as for rdmapmd_open_xrcd().
 *   - EIO: the card has failed.
 */
struct rdmapmd_qp* rdmapmd_create_qp(struct rdmapmd_group* group, struct rdmapmd_qp_init* init);

/**
 * Opens another handle to an XRC target QP, like ibv_open_qp().
 *
 * Every handle gets the QP's events, and can change its state. rdmapmd_destroy_qp() closes a handle.
 *
 * Thread: the owner of the poll group.
 *
 * @param group
 *   The poll group of the new handle.
 * @param xrcd
 *   The QP's domain.
 * @param number
 *   The QP's number.
 * @param context
 *   The caller's pointer, which the events of this handle carry.
 * @return
 *   The handle, or NULL with rte_errno set to:
 *   - EINVAL: `group` or `xrcd` is NULL, the domain is of another device, or it has no target QP with that
 *     number.
 *   - ENOMEM: the device has `max_qp` QPs already, or there is too little memory.
 *   - EBUSY: as for rdmapmd_open_xrcd().
 */
struct rdmapmd_qp* rdmapmd_open_qp(struct rdmapmd_group* group, struct rdmapmd_xrcd* xrcd, uint32_t number,
                                   void* context);

/**
 * Destroys a queue pair, like ibv_destroy_qp().
 *
 * Its completions are removed from their CQs, as they are by a transition to RESET. An XRC target ends with
 * its last handle, and its completions stay.
 *
 * Thread: the owner of the poll group.
 *
 * @param qp
 *   The QP.
 * @return
 *   0 on success, or:
 *   - -EINVAL: `qp` is NULL.
 *   - -EBUSY: the QP is still attached to a multicast group.
 */
int rdmapmd_destroy_qp(struct rdmapmd_qp* qp);

/**
 * Gets a queue pair's number.
 *
 * Data path. Thread: any.
 *
 * @param qp
 *   The QP.
 * @return
 *   The 24-bit QP number.
 */
uint32_t rdmapmd_qp_num(const struct rdmapmd_qp* qp);

/**
 * Gets the context that a queue pair was created with.
 *
 * Data path. Thread: any.
 *
 * @param qp
 *   The QP.
 * @return
 *   The caller's pointer.
 */
void* rdmapmd_qp_context(const struct rdmapmd_qp* qp);

/**
 * Says why a queue pair has failed.
 *
 * The software adapter names the request with its PSN, key and address, and then the cause, at both ends of
 * the connection. A card tells less. The same words are logged under `rdmapmd.qp`.
 *
 * Data path. Thread: the owner of the poll group.
 *
 * @param qp
 *   The QP.
 * @return
 *   One line of text, which lasts until the QP is reset, leaves SQE or is destroyed. It is empty if the QP
 *   has not failed, or was only moved to the error state.
 */
const char* rdmapmd_qp_error(const struct rdmapmd_qp* qp);

/**
 * Changes a queue pair's state and attributes, like ibv_modify_qp().
 *
 * The transition to RTR does not wait for the next hop's MAC address. WRs can be posted meanwhile, and are
 * sent once it is known. Each half of an XRC connection takes the masks of RC, and ignores the attributes
 * of the other half. Alternate paths and IBV_QP_CAP are not supported.
 *
 * Thread: the owner of the poll group.
 *
 * @param qp
 *   The QP.
 * @param attr
 *   The new attributes.
 * @param mask
 *   Which attributes to change: a set of `ibv_qp_attr_mask`.
 * @return
 *   0 on success, or:
 *   - -EINVAL: an argument is NULL, the transition is not allowed, `mask` lacks a required attribute or has
 *     one that the transition does not take, a value is out of range, `cur_qp_state` is wrong, or the
 *     transition is from SQD to SQD while the send queue is still draining.
 *   - -ENETUNREACH: the device has no route to the destination.
 *   - -EAGAIN: a card is still resolving the MAC address, and until then takes only RTS, ERR and RESET.
 *     Poll the group, and try again.
 *   - -EOPNOTSUPP: the state is RTR or SQD on iWARP, where only connection management connects a QP.
 *   - -ENODEV: the software adapter's port was removed, and the state is neither ERR nor RESET.
 *   - -EBUSY: for an XRC target, as for rdmapmd_open_xrcd().
 *   - -ENOMEM: there is too little memory.
 *   - -EIO: the card has failed.
 */
int rdmapmd_modify_qp(struct rdmapmd_qp* qp, const struct ibv_qp_attr* attr, int mask);

/**
 * Gets all of a queue pair's attributes, like ibv_query_qp().
 *
 * Thread: the owner of the poll group.
 *
 * @param qp
 *   The QP.
 * @param[out] attr
 *   Receives the attributes, with the current state and PSNs.
 * @return
 *   0 on success, or:
 *   - -EINVAL: an argument is NULL.
 *   - -EIO: the card has failed.
 */
int rdmapmd_query_qp(struct rdmapmd_qp* qp, struct ibv_qp_attr* attr);

/**
 * Attaches a UD queue pair to a multicast group, like ibv_attach_mcast().
 *
 * Attaching a QP that is attached already succeeds, and changes nothing.
 *
 * Thread: the owner of the poll group.
 *
 * @param qp
 *   The QP.
 * @param gid
 *   The multicast GID.
 * @return
 *   0 on success, or:
 *   - -EINVAL: an argument is NULL, the QP is not UD, or the GID is not multicast.
 *   - -ENOMEM: the limit of multicast groups or of QPs in this one is reached, or there is too little
 *     memory.
 *   - -EIO: the card has failed.
 */
int rdmapmd_attach_mcast(struct rdmapmd_qp* qp, const union ibv_gid* gid);

/**
 * Detaches a UD queue pair from a multicast group, like ibv_detach_mcast().
 *
 * Thread: the owner of the poll group.
 *
 * @param qp
 *   The QP.
 * @param gid
 *   The multicast GID.
 * @return
 *   0 on success, or:
 *   - -EINVAL: an argument is NULL, or the QP is not attached to that group.
 */
int rdmapmd_detach_mcast(struct rdmapmd_qp* qp, const union ibv_gid* gid);

/**
 * A flag of rdmapmd_post_send(): more posts follow, on any QP of the poll group, so do not transmit or ring
 * the doorbell yet. The group's next post without this flag, flush or poll transmits the WRs.
 */
#define RDMAPMD_MORE 1U

/** A flag of rdmapmd_post_send(): if any of the WRs is refused, none is posted. */
#define RDMAPMD_ALL_OR_NONE 2U

/**
 * Posts send WRs to a queue pair, like ibv_post_send().
 *
 * The WRs, their SGE lists and any inline data are copied. Without #RDMAPMD_MORE, transmission starts
 * before the call returns. On a QP in the error state, the WRs are accepted and complete with
 * IBV_WC_WR_FLUSH_ERR.
 *
 * Data path. Thread: the owner of the poll group.
 *
 * @param qp
 *   The QP.
 * @param requests
 *   An array of WRs. Their `next` fields are ignored.
 * @param count
 *   The number of WRs.
 * @param flags
 *   A set of #RDMAPMD_MORE and #RDMAPMD_ALL_OR_NONE.
 * @return
 *   The number of WRs that were posted, from the start of the array. If that is less than `count`,
 *   rte_errno says why a WR was refused:
 *   - ENOMEM: the send queue is full.
 *   - EINVAL: the QP has not reached RTS or is an XRC target, `flags` is unknown, or the WR is not valid
 *     for the QP. For example, it has too many SGEs, is too long, or has an opcode that the QP's type does
 *     not allow.
 *   - EOPNOTSUPP: the adapter does not have the opcode. See rdmapmd_device_info::send_ops.
 */
uint16_t rdmapmd_post_send(struct rdmapmd_qp* qp, const struct ibv_send_wr* requests, uint16_t count,
                           unsigned flags);

/**
 * @name FLUSH
 * Each of these has the value of the `IBV_` name that ends alike, which older releases of verbs.h lack.
 * @{
 */

/** The flag in rdmapmd_device_info::send_ops of an adapter that sends and executes FLUSH. */
#define RDMAPMD_QP_EX_WITH_FLUSH (1U << 11)
/** The opcode of a FLUSH WR. */
#define RDMAPMD_WR_FLUSH ((enum ibv_wr_opcode)14)
/** The opcode of a FLUSH's completion. */
#define RDMAPMD_WC_FLUSH ((enum ibv_wc_opcode)8)
/** The access flag with which an MR and a QP allow a peer's FLUSH of the type #RDMAPMD_FLUSH_GLOBAL. */
#define RDMAPMD_ACCESS_FLUSH_GLOBAL (1U << 8)
/** A placement type: the data is visible to every reader on the responder's host. */
#define RDMAPMD_FLUSH_GLOBAL 1U
/** A placement type: the data survives a loss of power. Our adapters can request it, but do not offer it. */
#define RDMAPMD_FLUSH_PERSISTENT 2U
/** A selectivity level: the FLUSH covers the given range. */
#define RDMAPMD_FLUSH_RANGE 0U
/** A selectivity level: the FLUSH covers the whole MR, and its address and length are not used. */
#define RDMAPMD_FLUSH_MR 1U

/**
 * Makes a WR a FLUSH, like ibv_wr_flush(). Post it with rdmapmd_post_send() on an RC QP or an XRC initiator.
 *
 * A FLUSH completes once the QP's earlier writes to the remote memory have been placed as `type` asks. It
 * counts against `max_rd_atomic`, as an RDMA read does. The caller sets `wr_id` and `send_flags`, and for XRC
 * `remote_srqn`. The post fails with EINVAL if `length`, `type` or `level` is out of range.
 *
 * Data path. Thread: any.
 *
 * @param[out] wr
 *   The WR.
 * @param rkey
 *   The R_Key of the remote MR.
 * @param remote_addr
 *   The start of the range.
 * @param length
 *   The size of the range in bytes, up to the port's `max_msg_sz`.
 * @param type
 *   #RDMAPMD_FLUSH_GLOBAL, #RDMAPMD_FLUSH_PERSISTENT, or both.
 * @param level
 *   #RDMAPMD_FLUSH_RANGE or #RDMAPMD_FLUSH_MR.
 */
static inline void rdmapmd_wr_flush(struct ibv_send_wr* wr, uint32_t rkey, uint64_t remote_addr,
                                    size_t length, uint8_t type, uint8_t level) {
  wr->opcode = RDMAPMD_WR_FLUSH;
  wr->num_sge = 0;
  wr->wr.atomic.remote_addr = remote_addr;
  wr->wr.atomic.rkey = rkey;
  wr->wr.atomic.compare_add = length;
  wr->wr.atomic.swap = (uint64_t)level << 8 | type;
}

/** @} */

/**
 * Prefetches the state of queue pairs to which sends are about to be posted.
 *
 * This is only a hint. It pays where thousands of QPs take turns, so that their state is not in the cache.
 *
 * Data path. Thread: the owner of the poll group.
 *
 * @param qps
 *   The QPs.
 * @param count
 *   The number of QPs.
 */
void rdmapmd_prefetch_qps(struct rdmapmd_qp* const* qps, uint16_t count);

/**
 * Posts receive WRs to a queue pair, like ibv_post_recv().
 *
 * The WRs and their SGE lists are copied.
 *
 * Data path. Thread: the owner of the poll group.
 *
 * @param qp
 *   The QP.
 * @param requests
 *   An array of WRs. Their `next` fields are ignored.
 * @param count
 *   The number of WRs.
 * @return
 *   The number of WRs that were posted, from the start of the array. If that is less than `count`,
 *   rte_errno says why the next one was refused:
 *   - ENOMEM: the receive queue is full.
 *   - EINVAL: the WR has too many SGEs, or the QP is in RESET, has an SRQ or is an XRC QP.
 */
uint16_t rdmapmd_post_recv(struct rdmapmd_qp* qp, const struct ibv_recv_wr* requests, uint16_t count);

/** @} */

/**
 * @defgroup cm Connection management
 * The counterpart of librdmacm. An endpoint means what an `rdma_cm_id` means, and belongs to a poll group.
 * No call waits for the peer: results come from rdmapmd_poll_cm_events() while the group is polled.
 *
 * On RoCE and InfiniBand, the protocol is the InfiniBand CM on QP1: REQ, REP, RTU, REJ, DREQ and DREP, and
 * SIDR for UD. On iWARP it is TCP and MPA, where listening, accepting and disconnecting wait for the card.
 *
 * | Client | Server |
 * |---|---|
 * | | rdmapmd_cm_bind(), rdmapmd_cm_listen() |
 * | rdmapmd_cm_resolve(), rdmapmd_cm_connect() | |
 * | | RDMA_CM_EVENT_CONNECT_REQUEST, with a new endpoint |
 * | | rdmapmd_cm_accept() or rdmapmd_cm_reject() |
 * | RDMA_CM_EVENT_ESTABLISHED or RDMA_CM_EVENT_REJECTED | RDMA_CM_EVENT_ESTABLISHED |
 * | rdmapmd_cm_disconnect() | |
 * | RDMA_CM_EVENT_DISCONNECTED | RDMA_CM_EVENT_DISCONNECTED, then rdmapmd_cm_disconnect() |
 * | RDMA_CM_EVENT_TIMEWAIT_EXIT | RDMA_CM_EVENT_TIMEWAIT_EXIT |
 * @{
 */

/** The attributes of a new CM endpoint. */
struct rdmapmd_cm_init {
  size_t size;                     /**< The caller sets this to the struct's `sizeof`. */
  void* context;                   /**< The caller's pointer, which the endpoint's events carry. */
  enum rdma_port_space port_space; /**< RDMA_PS_TCP, RDMA_PS_UDP, RDMA_PS_IB or RDMA_PS_IPOIB. */
};

/**
 * Creates a CM endpoint, like rdma_create_id().
 *
 * Thread: the owner of the poll group.
 *
 * @param group
 *   The poll group of the endpoint.
 * @param init
 *   The attributes.
 * @return
 *   The endpoint, or NULL with rte_errno set to:
 *   - EINVAL: an argument is NULL, `size` is wrong, or the port space is unknown.
 *   - EOPNOTSUPP: the port space is not RDMA_PS_TCP on iWARP, or `init` uses a field that this library does
 *     not know.
 *   - ENODEV: the software adapter's port was removed.
 *   - ENOMEM: the group has its limit of endpoints, or there is too little memory.
 */
struct rdmapmd_cm* rdmapmd_cm_create(struct rdmapmd_group* group, const struct rdmapmd_cm_init* init);

/**
 * Destroys a CM endpoint, like rdma_destroy_id().
 *
 * A connection that is being set up is rejected, and one that is established is disconnected. The
 * endpoint's queued events are dropped. A listener also destroys the connection requests whose events are
 * still queued. The endpoint's QP is not destroyed.
 *
 * Thread: the owner of the poll group.
 *
 * @param cm
 *   The endpoint.
 * @return
 *   0 on success, or:
 *   - -EINVAL: `cm` is NULL.
 */
int rdmapmd_cm_destroy(struct rdmapmd_cm* cm);

/**
 * Sets the context that an endpoint's events carry, including those that are queued already.
 *
 * An endpoint that is made by a connection request inherits its listener's context.
 *
 * Data path. Thread: the owner of the poll group.
 *
 * @param cm
 *   The endpoint.
 * @param context
 *   The caller's pointer.
 */
void rdmapmd_cm_set_context(struct rdmapmd_cm* cm, void* context);

/**
 * Turns an option of an endpoint's address on or off, like rdma_set_option().
 *
 * The rules are those of Linux's RDMA CM:
 * - RDMA_OPTION_ID_REUSEADDR lets endpoints that all have it bind one address and port, while none of them
 *   listens. It can be turned on until the endpoint listens, and off until it is bound.
 * - RDMA_OPTION_ID_AFONLY keeps the endpoint to the IP version of its address, so that IPv4 and IPv6 can
 *   have a listener each on one port. It can be set until the endpoint listens or has a peer. By default it
 *   is on for IPv4, and follows the sysctl `net.ipv6.bindv6only` for IPv6.
 *
 * Thread: the owner of the poll group.
 *
 * @param cm
 *   The endpoint.
 * @param option
 *   RDMA_OPTION_ID_REUSEADDR or RDMA_OPTION_ID_AFONLY.
 * @param on
 *   0 to turn the option off, and any other value to turn it on.
 * @return
 *   0 on success, or:
 *   - -EINVAL: `cm` is NULL, or it is too late to change the option.
 *   - -ENOSYS: `option` is any other option.
 *   - -EADDRINUSE: the endpoint is bound, and would then conflict with another on the same address and
 *     port.
 *   - -EADDRNOTAVAIL: likewise, and one of the two has a wildcard address.
 */
int rdmapmd_cm_set_option(struct rdmapmd_cm* cm, int option, int on);

/**
 * Binds an endpoint to a local address and port, like rdma_bind_addr().
 *
 * Endpoints with different addresses can share a port. As on Linux, a loopback address counts as a
 * wildcard, so a listener on 127.0.0.1 also takes requests from the network.
 *
 * Thread: the owner of the poll group.
 *
 * @param cm
 *   The endpoint.
 * @param address
 *   An IPv4 or IPv6 address of the device, a wildcard or a loopback address. Port 0 chooses a free port.
 * @return
 *   0 on success, or:
 *   - -EINVAL: an argument is NULL, the endpoint is bound already or has a peer, or in shared memory a
 *     link-local address has no scope id.
 *   - -EAFNOSUPPORT: the address is neither IPv4 nor IPv6.
 *   - -EADDRINUSE: another endpoint has that address and port.
 *   - -EADDRNOTAVAIL: the device does not have the address, or another endpoint has the port and one of the
 *     two has a wildcard address.
 *   - -ENOMEM: there is too little memory.
 */
int rdmapmd_cm_bind(struct rdmapmd_cm* cm, const struct sockaddr* address);

/** A backlog for rdmapmd_cm_listen() that has room for no connection request. */
#define RDMAPMD_CM_BACKLOG_FULL INT32_MIN

/**
 * Makes an endpoint listen for connection requests, like rdma_listen().
 *
 * An endpoint that is not bound gets 0.0.0.0 and a free port. Calling this again changes only the backlog.
 *
 * Thread: the owner of the poll group.
 *
 * @param cm
 *   The endpoint.
 * @param backlog
 *   The most connection requests whose events may be queued. Further requests are dropped, and their
 *   senders retransmit them. #RDMAPMD_CM_BACKLOG_FULL admits none, and any other value below 1 chooses
 *   1024.
 * @return
 *   0 on success, or:
 *   - -EINVAL: `cm` is NULL, or the endpoint has a peer.
 *   - -EADDRINUSE: the endpoint shares its address and port by RDMA_OPTION_ID_REUSEADDR, or an iWARP card
 *     refuses the port.
 *   - -EADDRNOTAVAIL: it shares its port by that option, and one of the endpoints has a wildcard address.
 *   - -ENODEV: the endpoint has had RDMA_CM_EVENT_DEVICE_REMOVAL.
 *   - -ENOMEM: there is too little memory.
 *   - -EIO: the card has failed.
 */
int rdmapmd_cm_listen(struct rdmapmd_cm* cm, int backlog);

/**
 * Sets an endpoint's peer and finds the route to it, like rdma_resolve_addr() and rdma_resolve_route()
 * together.
 *
 * This needs no traffic, so it is complete on return and gives no event. An endpoint that is not bound gets
 * a source address and port.
 *
 * Thread: the owner of the poll group.
 *
 * @param cm
 *   The endpoint.
 * @param peer
 *   The peer's IPv4 or IPv6 address and port. A loopback address means the device itself. On InfiniBand,
 *   the address is the peer's GID.
 * @return
 *   0 on success, or:
 *   - -EINVAL: an argument is NULL, the endpoint listens or has a peer already, it is bound to the other IP
 *     version, or the address cannot be a destination.
 *   - -EAFNOSUPPORT: the address is neither IPv4 nor IPv6.
 *   - -ENETUNREACH: the device has no route to the peer.
 *   - -EOPNOTSUPP: the address is multicast on iWARP.
 *   - -EADDRINUSE: on iWARP, no source port is free. That can also give -EADDRNOTAVAIL.
 *   - -ENOMEM: there is too little memory.
 */
int rdmapmd_cm_resolve(struct rdmapmd_cm* cm, const struct sockaddr* peer);

/**
 * Gives an endpoint on InfiniBand the path record for its peer.
 *
 * The library does not query the SA. So call this between rdmapmd_cm_resolve() and rdmapmd_cm_connect(),
 * unless the peer is the local port itself.
 *
 * Thread: the owner of the poll group.
 *
 * @param cm
 *   The endpoint.
 * @param path
 *   The path record. Its DGID, DLID, P_Key, SL, MTU and rate are used.
 * @return
 *   0 on success, or:
 *   - -EINVAL: an argument is NULL, the endpoint is not resolved or has begun to connect, the DLID is not
 *     unicast, or the MTU is not valid.
 *   - -ENETUNREACH: the path leaves the subnet, or the port does not have its P_Key.
 *   - -EOPNOTSUPP: the link is not InfiniBand.
 */
int rdmapmd_cm_set_path(struct rdmapmd_cm* cm, const struct ibv_path_record* path);

/**
 * Stands for a real 0 in the fields of rdmapmd_cm_param where 0 chooses the default. In `conn.retry_count`
 * and `conn.rnr_retry_count` it asks for no retries. In `ack_timeout` it turns the ACK timer off.
 */
#define RDMAPMD_CM_NONE 0x80

/** The parameters of rdmapmd_cm_connect() and rdmapmd_cm_accept(). */
struct rdmapmd_cm_param {
  size_t size; /**< The caller sets this to the struct's `sizeof`. */
  /**
   * A QP of the same poll group, which the endpoint takes from RESET or INIT to RTS. If it is NULL,
   * `conn.qp_num` and `qp_type` describe a QP that the caller modifies itself, with the attributes from
   * rdmapmd_cm_qp_attr(). On iWARP the endpoint moves the QP in both cases.
   */
  struct rdmapmd_qp* qp;
  enum ibv_qp_type qp_type; /**< The QP's type. It is ignored if `qp` is given. */
  /**
   * The private data, read and atomic depths and retry counts, as in rdma_connect(). A `retry_count` or
   * `rnr_retry_count` of 0 chooses 7, and so does one above 7 other than #RDMAPMD_CM_NONE. With 7 RNR
   * retries the peer waits for a receive WR without limit. `qp_num` and `srq` are ignored if `qp` is given.
   */
  struct rdma_conn_param conn;
  uint8_t traffic_class; /**< The traffic class of the connection. Only the side that connects sets it. */
  /**
   * The local ACK timeout, 1 to 31 as in `ibv_qp_attr.timeout`, or #RDMAPMD_CM_NONE. 0 chooses 17 (half a
   * second) when connecting, and the REQ's value when accepting.
   */
  uint8_t ack_timeout;
  /** How often a CM message is retransmitted, 1 to 15. 0 chooses 15. Only the side that connects sets it. */
  uint8_t cm_retries;
};

/**
 * Sets the options of enhanced connection establishment (ECE) that an endpoint's REQ or REP will carry,
 * like rdma_set_local_ece().
 *
 * A REP repeats the vendor id of the REQ. iWARP and UD have no field for these options.
 *
 * Thread: the owner of the poll group.
 *
 * @param cm
 *   The endpoint.
 * @param ece
 *   The vendor id and the options.
 * @return
 *   0 on success, or:
 *   - -EINVAL: an argument is NULL, `vendor_id` has more than 24 bits, or `comp_mask` is not 0.
 */
int rdmapmd_cm_set_ece(struct rdmapmd_cm* cm, const struct ibv_ece* ece);

/**
 * Gets the ECE options of the peer's REQ or REP, like rdma_get_remote_ece().
 *
 * Thread: the owner of the poll group.
 *
 * @param cm
 *   The endpoint.
 * @param[out] ece
 *   Receives the vendor id and the options. They are zero until that message has come.
 * @return
 *   0 on success, or:
 *   - -EINVAL: an argument is NULL.
 */
int rdmapmd_cm_peer_ece(struct rdmapmd_cm* cm, struct ibv_ece* ece);

/**
 * Sends a connection request (REQ) to the resolved peer, like rdma_connect().
 *
 * For a UD QP it sends a SIDR request, which only asks for the peer's QP number and Q_Key. In XRC, the
 * initiator connects and the target accepts. The result is one of these events:
 * - RDMA_CM_EVENT_ESTABLISHED.
 * - RDMA_CM_EVENT_CONNECT_RESPONSE, if the caller modifies its own QP. Answer it with
 *   rdmapmd_cm_establish().
 * - RDMA_CM_EVENT_REJECTED, RDMA_CM_EVENT_UNREACHABLE or RDMA_CM_EVENT_CONNECT_ERROR.
 *
 * Thread: the owner of the poll group.
 *
 * @param cm
 *   The endpoint.
 * @param param
 *   The parameters. The private data has 56 bytes at most, 180 for UD, or 224 on iWARP.
 * @return
 *   0 on success, or:
 *   - -EINVAL: an argument is NULL, a parameter is out of range, the private data is too long, the endpoint
 *     is not resolved or has connected before, or the peer is multicast. Or the QP is of another group, is
 *     an XRC target, or is past INIT and not UD.
 *   - -EHOSTUNREACH: on InfiniBand, rdmapmd_cm_set_path() has not been called.
 *   - -EOPNOTSUPP: `param` uses a field that this library does not know.
 *   - -ENODEV: the endpoint has had RDMA_CM_EVENT_DEVICE_REMOVAL.
 *   - -ENOMEM: there is too little memory.
 *   - -EIO: the card has failed. Any other error of rdmapmd_modify_qp() is passed on too.
 */
int rdmapmd_cm_connect(struct rdmapmd_cm* cm, const struct rdmapmd_cm_param* param);

/**
 * Accepts a connection request with a REP, like rdma_accept().
 *
 * The QP in `param` is in RTS on return. RDMA_CM_EVENT_ESTABLISHED follows when the peer's RTU comes. A UD
 * request is answered with a SIDR reply, and no event follows.
 *
 * Thread: the owner of the poll group.
 *
 * @param cm
 *   The new endpoint of an RDMA_CM_EVENT_CONNECT_REQUEST.
 * @param param
 *   The parameters. The private data has 196 bytes at most, 136 for UD, or 224 on iWARP.
 * @return
 *   0 on success, or:
 *   - -EINVAL: an argument is NULL, a parameter is out of range, the private data is too long, or the
 *     endpoint has no unanswered request. Or the QP is of another group, is not of the event's `qp_type`,
 *     or is past INIT and not UD.
 *   - -EOPNOTSUPP: `param` uses a field that this library does not know.
 *   - -ENODEV: the endpoint has had RDMA_CM_EVENT_DEVICE_REMOVAL.
 *   - -ENOMEM: there is too little memory.
 *   - -EIO: the card has failed. Any other error of rdmapmd_modify_qp() is passed on too.
 */
int rdmapmd_cm_accept(struct rdmapmd_cm* cm, const struct rdmapmd_cm_param* param);

/**
 * Rejects a connection request or an RDMA_CM_EVENT_CONNECT_RESPONSE with a REJ, like rdma_reject().
 *
 * The peer gets RDMA_CM_EVENT_REJECTED with the status 28, "consumer defined". A UD request is refused with a
 * SIDR reply, and its sender gets RDMA_CM_EVENT_UNREACHABLE. The caller still destroys the endpoint.
 *
 * Thread: the owner of the poll group.
 *
 * @param cm
 *   The endpoint.
 * @param private_data
 *   Data for the peer, or NULL.
 * @param length
 *   The size of the data: 148 bytes at most, 136 for UD, or 224 on iWARP.
 * @return
 *   0 on success, or:
 *   - -EINVAL: `cm` is NULL, the endpoint has nothing to reject, or the private data is too long.
 */
int rdmapmd_cm_reject(struct rdmapmd_cm* cm, const void* private_data, uint8_t length);

/**
 * Rejects as rdmapmd_cm_reject() does, with a choice of the REJ's reason.
 *
 * iWARP and the SIDR reply to a UD request have no field for the reason.
 *
 * Thread: the owner of the poll group.
 *
 * @param cm
 *   The endpoint.
 * @param reason
 *   28, "consumer defined", or 35, "vendor option not supported".
 * @param private_data
 *   Data for the peer, or NULL.
 * @param length
 *   The size of the data: 148 bytes at most, 136 for UD, or 224 on iWARP.
 * @return
 *   0 on success, or:
 *   - -EINVAL: `reason` is any other value, or as for rdmapmd_cm_reject().
 */
int rdmapmd_cm_reject_with_reason(struct rdmapmd_cm* cm, uint16_t reason, const void* private_data,
                                  uint8_t length);

/**
 * Moves a connection request that is not yet answered to another poll group.
 *
 * That group gets RDMA_CM_EVENT_CONNECT_REQUEST, with a new endpoint that has the same context. On success
 * `cm` is destroyed.
 *
 * Thread: the owner of the endpoint's poll group. Another thread may be polling `group`.
 *
 * @param cm
 *   The new endpoint of an RDMA_CM_EVENT_CONNECT_REQUEST.
 * @param group
 *   A poll group of the same device.
 * @return
 *   0 on success, or:
 *   - -EINVAL: an argument is NULL, the endpoint has no unanswered request, or `group` is of another
 *     device.
 *   - -ECONNRESET: on iWARP, the peer has given up its request.
 *   - -ENOMEM: there is too little memory.
 *   - -EIO: the card has failed.
 */
int rdmapmd_cm_hand_over(struct rdmapmd_cm* cm, struct rdmapmd_group* group);

/**
 * Answers RDMA_CM_EVENT_CONNECT_RESPONSE with an RTU, like rdma_establish().
 *
 * Call this after moving your own QP to RTS. The connection is then established, and no event says so.
 *
 * Thread: the owner of the poll group.
 *
 * @param cm
 *   The endpoint.
 * @return
 *   0 on success, or:
 *   - -EINVAL: `cm` is NULL, or the endpoint has no unanswered response. An iWARP endpoint never has one.
 */
int rdmapmd_cm_establish(struct rdmapmd_cm* cm);

/**
 * Tells an endpoint that its QP has raised IBV_EVENT_COMM_EST, like rdma_notify().
 *
 * The QP has received a packet, so the peer must have got the REP. The endpoint then gives
 * RDMA_CM_EVENT_ESTABLISHED without waiting for the RTU.
 *
 * Thread: the owner of the poll group.
 *
 * @param cm
 *   The endpoint, which has accepted.
 * @param event
 *   IBV_EVENT_COMM_EST.
 * @return
 *   0 on success, or:
 *   - -EISCONN: the connection is established already.
 *   - -EINVAL: `cm` is NULL, `event` is any other event, or the endpoint is in any other state.
 */
int rdmapmd_cm_notify(struct rdmapmd_cm* cm, enum ibv_event_type event);

/**
 * Moves an endpoint's QP to the error state and sends a DREQ, like rdma_disconnect().
 *
 * Both sides get RDMA_CM_EVENT_DISCONNECTED. Its status is -ETIMEDOUT if the peer never answers. Call this
 * also after the peer has disconnected, to flush the QP.
 *
 * Thread: the owner of the poll group.
 *
 * @param cm
 *   The endpoint.
 * @return
 *   0 on success, or:
 *   - -EINVAL: `cm` is NULL, or the endpoint has not had a connection. A UD endpoint never has one.
 */
int rdmapmd_cm_disconnect(struct rdmapmd_cm* cm);

/**
 * Gets the arguments of rdmapmd_modify_qp() for a QP that the caller modifies itself, like
 * rdma_init_qp_attr().
 *
 * On iWARP only INIT has attributes, and the mask of the other states is 0.
 *
 * Thread: the owner of the poll group.
 *
 * @param cm
 *   The endpoint.
 * @param[in,out] attr
 *   Set `qp_state` to IBV_QPS_INIT, IBV_QPS_RTR or IBV_QPS_RTS first. Receives the attributes for the
 *   transition to that state.
 * @param[out] mask
 *   Receives the set of `ibv_qp_attr_mask`.
 * @return
 *   0 on success, or:
 *   - -EINVAL: an argument is NULL, `qp_state` is any other state, or it is RTR or RTS of a connected QP
 *     and the peer's REQ or REP has not come.
 */
int rdmapmd_cm_qp_attr(struct rdmapmd_cm* cm, struct ibv_qp_attr* attr, int* mask);

/**
 * Gets the IP addresses, ports and GIDs of both ends, and the P_Key, as in `rdma_cm_id.route.addr`.
 *
 * Thread: the owner of the poll group.
 *
 * @param cm
 *   The endpoint.
 * @param[out] addresses
 *   Receives the addresses. Those that are not known yet are zero.
 * @return
 *   0 on success, or:
 *   - -EINVAL: an argument is NULL.
 */
int rdmapmd_cm_query(struct rdmapmd_cm* cm, struct rdma_addr* addresses);

/** An event of connection management, like `rdma_cm_event`. */
struct rdmapmd_cm_event {
  enum rdma_cm_event_type type; /**< What has happened. */
  int status;                   /**< 0, a REJ's reason, a SIDR reply's status, or a negative errno. */
  /** The endpoint. For RDMA_CM_EVENT_CONNECT_REQUEST it is a new one, which the caller must destroy. */
  struct rdmapmd_cm* cm;
  void* context;            /**< The endpoint's context. */
  enum ibv_qp_type qp_type; /**< The type of the local QP. A request must be accepted with this type. */
  /**
   * The peer's parameters. `responder_resources` and `initiator_depth` are swapped to the local point of
   * view. `conn.private_data` is NULL, because the bytes are in the event's own `private_data`.
   */
  struct rdma_conn_param conn;
  struct ibv_ah_attr ah_attr; /**< For UD: the peer's address vector. Its QP number is `conn.qp_num`. */
  uint32_t qkey;              /**< For UD: the peer's Q_Key. */
  uint8_t private_data[224];  /**< The peer's private data, of `conn.private_data_len` bytes. */
};

/**
 * Gets the events of a poll group's CM endpoints, like rdma_get_cm_event() but without blocking.
 *
 * Events need no acknowledgement. This call moves no traffic, so poll the group too.
 *
 * Data path. Thread: the owner of the poll group.
 *
 * @param group
 *   The group.
 * @param[out] events
 *   Receives the events.
 * @param count
 *   The length of `events`.
 * @return
 *   The number of events.
 */
uint16_t rdmapmd_poll_cm_events(struct rdmapmd_group* group, struct rdmapmd_cm_event* events, uint16_t count);

/** @} */

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
