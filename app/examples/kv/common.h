/* What the key-value server and its client share: the messages, and an adapter that receives into mbufs. */
#ifndef KV_COMMON_H
#define KV_COMMON_H

#include <err.h>
#include <poll.h>
#include <rdmapmd.h>
#include <rte_eal.h>
#include <rte_mbuf.h>
#include <stdlib.h>

enum { kPort = 7379, kKeySize = 62, kMaxValue = 4000, kKeepaliveMs = 1000 };
enum { kGet, kSet, kDelete };
enum { kOk, kNotFound, kFull, kMalformed };

/* A request or its reply. The rest of the message is the value. A client has one request outstanding. */
struct header {
  uint8_t operation;
  uint8_t status;
  char key[kKeySize]; /* padded with zeros */
};

struct adapter {
  struct rdmapmd_device* device;
  struct rdmapmd_group* group;
  struct rdmapmd_pd* pd;
  struct rte_mempool* pool;
  struct rdmapmd_pool_mr* pool_mr;
  struct rdmapmd_cq* cq;
  struct rdmapmd_srq* srq;
};

static inline void check(int ok) {
  if (!ok) errx(EXIT_FAILURE, "%s", rdmapmd_error());
}

/* The SRQ takes its buffers from the pool, and the same mbufs can be sent. */
static inline struct adapter open_adapter(const char* devargs, const char* name, uint32_t receives) {
  struct adapter own = {.device = rdmapmd_open(devargs)};
  check(own.device != NULL);
  own.group = rdmapmd_create_group(own.device);
  own.pd = rdmapmd_alloc_pd(own.device);
  check(own.group && own.pd);
  own.pool = rte_pktmbuf_pool_create(name, 4 * receives, 0, 0,
                                     RTE_PKTMBUF_HEADROOM + sizeof(struct header) + kMaxValue, SOCKET_ID_ANY);
  if (own.pool == NULL) errx(EXIT_FAILURE, "there is no memory for the mempool: give EAL more");
  own.pool_mr = rdmapmd_reg_pool(own.pd, own.pool);
  struct rdmapmd_cq_init cq = {.size = sizeof cq, .entries = 5 * receives};
  struct rdmapmd_srq_init srq = {.size = sizeof srq, .pd = own.pd, .attr = {receives, 1}, .pool = own.pool};
  own.cq = rdmapmd_create_cq(own.group, &cq);
  own.srq = rdmapmd_create_srq(own.group, &srq);
  check(own.pool_mr && own.cq && own.srq);
  return own;
}

static inline void close_adapter(const struct adapter* own) {
  check(!rdmapmd_destroy_srq(own->srq) && !rdmapmd_destroy_cq(own->cq) && !rdmapmd_dereg_pool(own->pool_mr) &&
        !rdmapmd_dealloc_pd(own->pd) && !rdmapmd_destroy_group(own->group) && !rdmapmd_close(own->device));
  if (!rte_mempool_full(own->pool)) errx(EXIT_FAILURE, "some mbufs were not freed");
  rte_mempool_free(own->pool);
}

static inline struct rdmapmd_qp* create_qp(const struct adapter* own, void* context) {
  struct rdmapmd_qp_init init = {.size = sizeof init,
                                 .context = context,
                                 .pd = own->pd,
                                 .type = IBV_QPT_RC,
                                 .sq_sig_all = 1,
                                 .send_cq = own->cq,
                                 .recv_cq = own->cq,
                                 .srq = own->srq,
                                 .cap = {.max_send_wr = 4, .max_send_sge = 1},
                                 .keepalive_ms = kKeepaliveMs};
  return rdmapmd_create_qp(own->group, &init);
}

/* The send's completion has the mbuf as its wr_id. Returns 0, and frees the mbuf, if the QP refuses it. */
static inline int send_mbuf(const struct adapter* own, struct rdmapmd_qp* qp, struct rte_mbuf* mbuf) {
  struct ibv_sge sge;
  const struct ibv_send_wr wr = {.wr_id = (uintptr_t)mbuf,
                                 .sg_list = &sge,
                                 .num_sge = rdmapmd_mbuf_sges(own->pool_mr, mbuf, &sge, 1),
                                 .opcode = IBV_WR_SEND};
  if (rdmapmd_post_send(qp, &wr, 1, RDMAPMD_MORE) == 1) return 1;
  rte_pktmbuf_free(mbuf);
  return 0;
}

static inline struct rte_mbuf* mbuf_of(const struct ibv_wc* wc) {
  return (struct rte_mbuf*)(uintptr_t)wc->wr_id; /* NOLINT(performance-no-int-to-ptr) */
}

/* Call this whenever a turn of the loop has found no work. The first call only arms the CQ, because a
 * completion may have come just before. The next sleeps until the group has work, or until `fd` is readable,
 * and returns whether it is. */
static inline int rest(const struct adapter* own, int* armed, int fd) {
  void* context = NULL;
  if (rdmapmd_poll_notifications(own->group, &context, 1) == 1 || !*armed) {
    rdmapmd_req_notify_cq(own->cq, 0);
    *armed = 1;
    return 0;
  }
  struct rdmapmd_wait wait;
  rdmapmd_prepare_wait(own->group, &wait);
  struct pollfd fds[] = {{.fd = wait.fd, .events = POLLIN}, {.fd = fd, .events = POLLIN}};
  const struct timespec timeout = {wait.timeout_ns / 1000000000, wait.timeout_ns % 1000000000};
  ppoll(fds, 2, wait.timeout_ns < 0 ? NULL : &timeout, NULL);
  return fds[1].revents != 0;
}

#endif
