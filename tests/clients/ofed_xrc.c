/* XRC as programs for OFED 1.x use it. One side makes the receive QP and sends, and the other has the SRQ.
 * usage: ofed_xrc processes|threads
 */
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define REQUIRE(condition) require((condition) != 0, #condition)

struct side {
  struct ibv_context* context;
  struct ibv_pd* pd;
  struct ibv_cq* cq;
  struct ibv_xrc_domain* xrc_domain;
  struct ibv_sge sge;
  char text[32];
};

static int xrcd_file, sockets[2];

static void require(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "check failed: %s (%s)\n", what, strerror(errno));
  exit(1);
}

/* The two sides exchange numbers, and keep in step, over a socket pair. */
static void send_word(int end, uint32_t word) { REQUIRE(write(sockets[end], &word, sizeof word) > 0); }

static uint32_t recv_word(int end) {
  uint32_t word = 0;
  REQUIRE(read(sockets[end], &word, sizeof word) > 0);
  return word;
}

static void open_side(struct side* side) {
  struct ibv_device** devices = ibv_get_device_list(NULL);
  REQUIRE(side->context = ibv_open_device(devices[0]));
  ibv_free_device_list(devices);
  REQUIRE(side->pd = ibv_alloc_pd(side->context));
  REQUIRE(side->cq = ibv_create_cq(side->context, 8, NULL, NULL, 0));
  REQUIRE(side->xrc_domain = ibv_open_xrc_domain(side->context, xrcd_file, O_CREAT));
  struct ibv_mr* mr = ibv_reg_mr(side->pd, side->text, sizeof side->text, (unsigned)IBV_ACCESS_LOCAL_WRITE);
  REQUIRE(mr);
  side->sge = (struct ibv_sge){(uintptr_t)side->text, sizeof side->text, mr->lkey};
}

static struct ibv_wc wait_for_wc(struct side* side) {
  struct ibv_wc wc;
  while (ibv_poll_cq(side->cq, 1, &wc) == 0) usleep(1000);
  return wc;
}

static void* receiver(void* unused) {
  static struct side side;
  open_side(&side);
  struct ibv_srq_init_attr init = {.srq_context = &side, .attr = {.max_wr = 4, .max_sge = 1}};
  struct ibv_srq* srq = ibv_create_xrc_srq(side.pd, side.xrc_domain, side.cq, &init);
  REQUIRE(srq && srq->handle == 0xffffffff && srq->xrc_domain == side.xrc_domain && srq->xrc_cq == side.cq);
  struct ibv_recv_wr wr = {.wr_id = 7, .sg_list = &side.sge, .num_sge = 1}, *bad = NULL;
  struct ibv_srq_attr attr = {.srq_limit = 1};
  REQUIRE(ibv_post_srq_recv(srq, &wr, &bad) == 0 && ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT) == 0);
  REQUIRE(ibv_query_srq(srq, &attr) == 0 && attr.max_wr == init.attr.max_wr && attr.srq_limit == 1);

  const uint32_t qp_num = recv_word(1);
  REQUIRE(ibv_reg_xrc_rcv_qp(side.xrc_domain, qp_num ^ 1) == EINVAL);
  REQUIRE(ibv_reg_xrc_rcv_qp(side.xrc_domain, qp_num) == 0 &&
          ibv_reg_xrc_rcv_qp(side.xrc_domain, qp_num) == 0);
  send_word(1, srq->xrc_srq_num);
  const struct ibv_wc wc = wait_for_wc(&side);
  REQUIRE(wc.status == IBV_WC_SUCCESS && wc.wr_id == 7 && wc.qp_num == qp_num);
  printf("received: %s\n", side.text);

  struct ibv_async_event event;
  REQUIRE(ibv_get_async_event(side.context, &event) == 0 && event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED);
  REQUIRE(event.element.srq == srq && event.element.srq->srq_context == &side);
  ibv_ack_async_event(&event);
  send_word(1, 0);
  REQUIRE(ibv_get_async_event(side.context, &event) == 0);
  REQUIRE(event.event_type == (IBV_XRC_QP_EVENT_FLAG | IBV_EVENT_QP_REQ_ERR) &&
          event.element.xrc_qp_num == qp_num);
  ibv_ack_async_event(&event);

  recv_word(1);
  REQUIRE(ibv_destroy_srq(srq) == 0 && ibv_close_xrc_domain(side.xrc_domain) == EBUSY);
  REQUIRE(ibv_unreg_xrc_rcv_qp(side.xrc_domain, qp_num) == 0 &&
          ibv_reg_xrc_rcv_qp(side.xrc_domain, qp_num) == EINVAL);
  REQUIRE(ibv_close_xrc_domain(side.xrc_domain) == 0 && ibv_close_device(side.context) == 0);
  return unused;
}

static void connect_both(struct side* side, struct ibv_qp* qp, uint32_t qp_num) {
  static const int masks[] = {
      IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
      IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
          IBV_QP_MIN_RNR_TIMER,
      IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC};
  struct ibv_qp_attr attr = {.path_mtu = IBV_MTU_1024,
                             .ah_attr = {.is_global = 1, .port_num = 1},
                             .port_num = 1,
                             .timeout = 18,
                             .retry_cnt = 7};
  REQUIRE(ibv_query_gid(side->context, 1, 0, &attr.ah_attr.grh.dgid) == 0);
  for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; ++attr.qp_state) {
    const int mask = IBV_QP_STATE | masks[attr.qp_state - IBV_QPS_INIT];
    attr.dest_qp_num = qp_num;
    REQUIRE(ibv_modify_qp(qp, &attr, mask) == 0);
    attr.dest_qp_num = qp->qp_num;
    REQUIRE(ibv_modify_xrc_rcv_qp(side->xrc_domain, qp_num, &attr, mask) == 0);
  }
}

/* Code that was built before XRC has a shorter ibv_qp_init_attr. Here it is placed just before an
 * inaccessible page, so that an access to `xrc_domain` would fault. */
static void use_short_attributes(struct side* side) {
  const size_t page = (size_t)getpagesize();
  char* pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
  struct ibv_qp_init_attr* init = (void*)(pages + page - offsetof(struct ibv_qp_init_attr, xrc_domain));
  struct ibv_srq* srq = ibv_create_srq(side->pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = 1}});
  init->send_cq = init->recv_cq = side->cq;
  init->srq = srq;
  init->qp_type = IBV_QPT_RC;
  struct ibv_qp* qp = ibv_create_qp(side->pd, init);
  struct ibv_qp_attr attr;
  REQUIRE(qp && ibv_query_qp(qp, &attr, 0, init) == 0 && init->srq == srq);
  REQUIRE(ibv_destroy_srq(srq) == EBUSY && ibv_destroy_qp(qp) == 0 && ibv_destroy_srq(srq) == 0);
}

static void sender(void) {
  static struct side side = {.text = "an old message"};
  open_side(&side);
  use_short_attributes(&side);
  struct ibv_qp_init_attr init = {.send_cq = side.cq,
                                  .recv_cq = side.cq,
                                  .cap = {.max_send_wr = 4, .max_send_sge = 1},
                                  .qp_type = IBV_QPT_XRC,
                                  .sq_sig_all = 1,
                                  .xrc_domain = side.xrc_domain},
                          found;
  struct ibv_qp* qp = ibv_create_qp(side.pd, &init);
  uint32_t qp_num = 0;
  REQUIRE(qp && ibv_create_xrc_rcv_qp(&init, &qp_num) == 0);
  connect_both(&side, qp, qp_num);
  struct ibv_qp_attr attr;
  REQUIRE(ibv_query_qp(qp, &attr, IBV_QP_STATE, &found) == 0 && found.xrc_domain == side.xrc_domain);
  REQUIRE(ibv_query_xrc_rcv_qp(side.xrc_domain, qp_num, &attr, IBV_QP_DEST_QPN, &found) == 0);
  REQUIRE(attr.dest_qp_num == qp->qp_num && found.qp_type == IBV_QPT_XRC);

  send_word(0, qp_num);
  struct ibv_send_wr wr = {.sg_list = &side.sge, .num_sge = 1, .opcode = IBV_WR_SEND}, *bad = NULL;
  wr.xrc_remote_srq_num = recv_word(0);
  REQUIRE(ibv_unreg_xrc_rcv_qp(side.xrc_domain, qp_num) == 0);
  REQUIRE(ibv_post_send(qp, &wr, &bad) == 0 && wait_for_wc(&side).status == IBV_WC_SUCCESS);
  recv_word(0);
  wr.xrc_remote_srq_num ^= 1;
  REQUIRE(ibv_post_send(qp, &wr, &bad) == 0 && wait_for_wc(&side).status == IBV_WC_REM_INV_REQ_ERR);
  send_word(0, 0);
  REQUIRE(ibv_destroy_qp(qp) == 0 && ibv_close_xrc_domain(side.xrc_domain) == 0 &&
          ibv_close_device(side.context) == 0);
}

int main(int argc, char** argv) {
  char name[] = "xrc-XXXXXX";
  REQUIRE(argc == 2 && (xrcd_file = mkstemp(name)) >= 0 && unlink(name) == 0);
  REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
  if (strcmp(argv[1], "threads") == 0) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, receiver, NULL) == 0);
    sender();
    return pthread_join(thread, NULL);
  }
  const int is_child = fork() == 0;
  close(sockets[is_child ? 0 : 1]);
  if (is_child) return receiver(NULL) != NULL;
  sender();
  int status = 1;
  return wait(&status) < 0 || status != 0;
}
