/* One XRC connection reaches the shared receive queues of three processes. It needs no EAL.
 *
 *   cc xrc_fan_out.c $(pkg-config --cflags --libs rdmapmd) -o xrc_fan_out
 *   ./xrc_fan_out
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <rdmapmd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { kWorkers = 3 };

struct Process {
  struct rdmapmd_group* group;
  struct rdmapmd_pd* pd;
  struct rdmapmd_xrcd* xrcd;
  struct rdmapmd_cq* cq;
  struct ibv_sge sge;
};

static char text[32];

static void check(int ok) {
  if (!ok) errx(EXIT_FAILURE, "%s", rdmapmd_error());
}

/* All processes that open the XRC domain with the same file share it. */
static struct Process start(int file) {
  struct rdmapmd_device* device = rdmapmd_open("shm");
  check(device != NULL);
  struct Process self = {rdmapmd_create_group(device), rdmapmd_alloc_pd(device),
                         rdmapmd_open_xrcd(device, file, O_CREAT)};
  struct rdmapmd_cq_init cq_init = {.size = sizeof cq_init, .entries = 1};
  self.cq = rdmapmd_create_cq(self.group, &cq_init);
  const struct ibv_mr* mr = rdmapmd_reg_mr(self.pd, text, sizeof text, IBV_ACCESS_LOCAL_WRITE);
  check(self.xrcd && self.cq && mr);
  self.sge = (struct ibv_sge){(uintptr_t)text, sizeof text, mr->lkey};
  return self;
}

static void complete(const struct Process* self) {
  struct ibv_wc wc;
  while (rdmapmd_poll_cq(self->cq, &wc, 1) == 0) {
  }
  if (wc.status != IBV_WC_SUCCESS) errx(EXIT_FAILURE, "a WR completed with status %d", wc.status);
}

/* A worker has an SRQ, and no QP at all. */
static int work(int file, int numbers) {
  struct Process self = start(file);
  struct rdmapmd_srq_init init = {.size = sizeof init,
                                  .pd = self.pd,
                                  .type = IBV_SRQT_XRC,
                                  .attr = {1, 1},
                                  .xrcd = self.xrcd,
                                  .cq = self.cq};
  struct rdmapmd_srq* srq = rdmapmd_create_srq(self.group, &init);
  uint32_t number = 0;
  check(!rdmapmd_get_srq_num(srq, &number));
  if (rdmapmd_post_srq_recv(srq, &(struct ibv_recv_wr){.sg_list = &self.sge, .num_sge = 1}, 1) != 1)
    errx(EXIT_FAILURE, "a receive WR is refused");
  if (write(numbers, &number, sizeof number) < 0) err(EXIT_FAILURE, "write");
  complete(&self);
  printf("process %d got: %s\n", getpid(), text);
  return EXIT_SUCCESS;
}

static void connect_qp(struct rdmapmd_qp* qp, const struct rdmapmd_qp* peer) {
  struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
                             .port_num = 1,
                             .path_mtu = IBV_MTU_1024,
                             .dest_qp_num = rdmapmd_qp_num(peer),
                             .timeout = 18,
                             .retry_cnt = 7};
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

int main(void) {
  const int file = memfd_create("domain", 0);
  int numbers[2];
  if (file < 0 || pipe(numbers) != 0) err(EXIT_FAILURE, "cannot start");
  for (int i = 0; i < kWorkers; ++i)
    if (fork() == 0) return work(file, numbers[1]);
  close(numbers[1]);

  struct Process self = start(file);
  struct rdmapmd_qp_init init = {.size = sizeof init,
                                 .pd = self.pd,
                                 .type = IBV_QPT_XRC_SEND,
                                 .sq_sig_all = 1,
                                 .send_cq = self.cq,
                                 .cap = {1, .max_send_sge = 1},
                                 .xrcd = self.xrcd};
  struct rdmapmd_qp* initiator = rdmapmd_create_qp(self.group, &init);
  init.type = IBV_QPT_XRC_RECV;
  struct rdmapmd_qp* target = rdmapmd_create_qp(self.group, &init);
  check(initiator && target);
  connect_qp(initiator, target);
  connect_qp(target, initiator);

  struct ibv_send_wr wr = {.sg_list = &self.sge, .num_sge = 1, .opcode = IBV_WR_SEND};
  for (int i = 0; i < kWorkers && read(numbers[0], &wr.qp_type.xrc.remote_srqn, sizeof(uint32_t)) > 0; ++i) {
    snprintf(text, sizeof text, "message %d", i);
    if (rdmapmd_post_send(initiator, &wr, 1, 0) != 1) errx(EXIT_FAILURE, "a send WR is refused");
    complete(&self);
  }
  int failed = 0;
  for (int status = 0; wait(&status) > 0;) failed |= status;

  return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
