/* An echo server: many connections, one shared receive queue, one lcore.
 *
 *   cc srq_echo.c $(pkg-config --cflags --libs rdmapmd) -o srq_echo
 *   ./srq_echo EAL-OPTIONS -- roce,port=0,ip=192.0.2.1/24 ::ffff:192.0.2.2 PEER-QP...
 *
 * For each of the peer's QP numbers it prints the number of its own QP. PSNs start at 0.
 */
#include <arpa/inet.h>
#include <rdmapmd.h>
#include <rte_debug.h>
#include <rte_eal.h>
#include <stdlib.h>

enum { kBuffers = 256, kBufferSize = 4096, kBurst = 32 };

static char buffers[kBuffers][kBufferSize];

static void check(int ok) {
  if (!ok) rte_exit(EXIT_FAILURE, "%s\n", rdmapmd_error());
}

static uint32_t qp_number_in(const char* text) {
  char* end = NULL;
  const unsigned long number = strtoul(text, &end, 0);
  if (end == text || *end != 0 || number >= 1U << 24) rte_exit(EXIT_FAILURE, "%s is not a QP number\n", text);
  return (uint32_t)number;
}

static void connect_qp(struct rdmapmd_qp* qp, union ibv_gid peer, uint32_t peer_qp) {
  struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
                             .port_num = 1,
                             .path_mtu = IBV_MTU_1024,
                             .dest_qp_num = peer_qp,
                             .ah_attr = {.grh.dgid = peer, .is_global = 1, .port_num = 1},
                             .min_rnr_timer = 12,
                             .timeout = 18,
                             .retry_cnt = 7,
                             .rnr_retry = 7};
  check(!rdmapmd_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
  attr.qp_state = IBV_QPS_RTR;
  check(!rdmapmd_modify_qp(qp, &attr,
                           IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
  attr.qp_state = IBV_QPS_RTS;
  check(!rdmapmd_modify_qp(qp, &attr,
                           IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                               IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

/* A buffer is in one work queue at a time, and each queue has room for all buffers, so no post can fail. */
static void receive_into(struct rdmapmd_srq* srq, uint64_t buffer, uint32_t lkey) {
  struct ibv_sge sge = {(uintptr_t)buffers[buffer], kBufferSize, lkey};
  rdmapmd_post_srq_recv(srq, &(struct ibv_recv_wr){.wr_id = buffer, .sg_list = &sge, .num_sge = 1}, 1);
}

static void echo(struct rdmapmd_qp* qp, const struct ibv_wc* wc, uint32_t lkey) {
  struct ibv_sge sge = {(uintptr_t)buffers[wc->wr_id], wc->byte_len, lkey};
  struct ibv_send_wr wr = {.wr_id = wc->wr_id, .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND};
  rdmapmd_post_send(qp, &wr, 1, RDMAPMD_MORE);
}

int main(int argc, char** argv) {
  const int eal_arguments = rte_eal_init(argc, argv);
  const int count = argc - eal_arguments - 3;
  union ibv_gid peer;
  if (eal_arguments < 0 || count < 1 || inet_pton(AF_INET6, argv[eal_arguments + 2], &peer) != 1)
    rte_exit(EXIT_FAILURE, "usage: srq_echo EAL-OPTIONS -- DEVARGS PEER-GID PEER-QP...\n");
  argv += eal_arguments;

  struct rdmapmd_device* device = rdmapmd_open(argv[1]);
  check(device != NULL);
  struct rdmapmd_group* group = rdmapmd_create_group(device);
  struct rdmapmd_pd* pd = rdmapmd_alloc_pd(device);
  check(group && pd);
  struct ibv_mr* mr = rdmapmd_reg_mr(pd, buffers, sizeof buffers, IBV_ACCESS_LOCAL_WRITE);
  struct rdmapmd_cq_init cq_init = {.size = sizeof cq_init, .entries = kBuffers};
  struct rdmapmd_cq* cq = rdmapmd_create_cq(group, &cq_init);
  struct rdmapmd_srq_init srq_init = {.size = sizeof srq_init, .pd = pd, .attr = {kBuffers, 1}};
  struct rdmapmd_srq* srq = rdmapmd_create_srq(group, &srq_init);
  check(mr && cq && srq);
  for (uint64_t i = 0; i < kBuffers; ++i) receive_into(srq, i, mr->lkey);

  for (int i = 0; i < count; ++i) {
    struct rdmapmd_qp_init init = {.size = sizeof init,
                                   .pd = pd,
                                   .type = IBV_QPT_RC,
                                   .sq_sig_all = 1,
                                   .send_cq = cq,
                                   .recv_cq = cq,
                                   .srq = srq,
                                   .cap = {kBuffers, .max_send_sge = 1}};
    struct rdmapmd_qp* qp = rdmapmd_create_qp(group, &init);
    check(qp != NULL);
    connect_qp(qp, peer, qp_number_in(argv[3 + i]));
    printf("QP %u\n", rdmapmd_qp_num(qp));
  }
  fflush(stdout);

  for (;;) { /* each poll also transmits the echoes of the one before */
    struct ibv_wc done[kBurst];
    const uint16_t polled = rdmapmd_poll_cq(cq, done, kBurst);
    for (const struct ibv_wc* wc = done; wc != done + polled; ++wc) {
      if (wc->status != IBV_WC_SUCCESS)
        fprintf(stderr, "QP %u: %s\n", wc->qp_num, rdmapmd_wc_status_str(wc->status));
      if (wc->status == IBV_WC_SUCCESS && wc->opcode == IBV_WC_RECV)
        echo(rdmapmd_wc_qp(cq, wc), wc, mr->lkey);
      else
        receive_into(srq, wc->wr_id, mr->lkey);
    }
    struct rdmapmd_event event;
    if (polled == 0 && rdmapmd_poll_events(group, &event, 1) == 1 && event.type == IBV_EVENT_DEVICE_FATAL)
      rte_exit(EXIT_FAILURE, "the adapter has failed\n");
  }
}
