/* A RAM disk, served over RDMA from every lcore until SIGINT or SIGTERM.
 *
 *   ramdisk_target EAL-OPTIONS -- DEVARGS [BLOCKS]
 *
 * With owner=app in DEVARGS it runs the Ethernet ports itself, and forwards all other traffic.
 */
#include <errno.h>
#include <inttypes.h>
#include <rte_eal.h>
#include <rte_lcore.h>
#include <rte_malloc.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>

#include "ports.h"
#include "protocol.h"

/* iWARP has no RNR NAK. So an lcore gives its hosts only as many credits as are sure to find a receive WR
 * between the SRQ limit event and the refill. */
enum { kReceives = 512, kLimit = 256, kCredits = 128 };
/* A command needs two send WRs, whose completions may come after the host's next command. */
enum { kWrsPerCredit = 4, kCompletions = kReceives + kWrsPerCredit * kCredits };

struct connection {
  struct rdmapmd_cm* cm;
  struct rdmapmd_qp* qp; /* NULL if the entry is free */
  uint16_t depth;
};

struct __rte_cache_aligned worker {
  struct rdmapmd_group* group;
  struct rdmapmd_cq* cq;
  struct rdmapmd_srq* srq;
  struct ibv_mr* commands_mr;
  struct port_queue port;
  struct connection connections[kCredits];
  unsigned credits_given;
  struct command commands[kReceives];
  uint16_t consumed[kReceives];
  uint16_t consumed_count;
  uint64_t accepted, served, refills, drained;
};

/* A WR's wr_id, which holds all that its completion handler needs. */
union wr_info {
  uint64_t wr_id;
  struct {
    enum __attribute__((packed)) { kReceive, kRdmaRead, kRespond } kind;
    uint8_t invalidate;
    uint16_t tag; /* the command's tag, or for a receive WR the index of its buffer */
    uint32_t rkey;
  };
};

static struct worker* workers;
static struct rdmapmd_pd* pd;
static struct ibv_mr* disk;
static atomic_bool stopping;

static void refill(struct worker* worker) {
  for (; worker->consumed_count != 0; --worker->consumed_count) {
    const union wr_info wr_info = {.kind = kReceive, .tag = worker->consumed[worker->consumed_count - 1]};
    struct ibv_sge sge = {(uintptr_t)&worker->commands[wr_info.tag], sizeof(struct command),
                          worker->commands_mr->lkey};
    if (rdmapmd_post_srq_recv(worker->srq, &(struct ibv_recv_wr){wr_info.wr_id, NULL, &sge, 1}, 1) != 1)
      break;
  }
  check(!rdmapmd_modify_srq(worker->srq, &(struct ibv_srq_attr){.srq_limit = kLimit}, IBV_SRQ_LIMIT));
}

/* Only a host that exceeds its queue depth can fill the send queue. */
static void post(struct connection* connection, const struct ibv_send_wr* wr) {
  if (rdmapmd_post_send(connection->qp, wr, 1, RDMAPMD_MORE) != 1) rdmapmd_cm_disconnect(connection->cm);
}

static void respond(struct connection* connection, union wr_info wr_info, uint16_t error) {
  const struct response response = {wr_info.tag, rte_cpu_to_le_16(error)};
  struct ibv_sge sge = {(uintptr_t)&response, sizeof response, 0};
  wr_info.kind = kRespond;
  post(connection, &(struct ibv_send_wr){.wr_id = wr_info.wr_id,
                                         .sg_list = &sge,
                                         .num_sge = 1,
                                         .opcode = wr_info.invalidate ? IBV_WR_SEND_WITH_INV : IBV_WR_SEND,
                                         .send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE,
                                         .invalidate_rkey = wr_info.rkey});
}

/* A response is ordered behind an RDMA write, so it is posted at once. After an RDMA read it must wait for
 * the read's completion. */
static void execute(struct connection* connection, const struct command* command) {
  const uint64_t first = rte_le_to_cpu_32(command->first_block), blocks = rte_le_to_cpu_32(command->blocks);
  const union wr_info wr_info = {.kind = kRdmaRead,
                                 .invalidate = command->invalidate,
                                 .tag = command->tag,
                                 .rkey = rte_le_to_cpu_32(command->rkey)};
  if (command->opcode > kWrite || blocks == 0 || blocks > kMaxBlocks ||
      (first + blocks) * kBlockSize > disk->length) {
    respond(connection, wr_info, EINVAL);
    return;
  }
  struct ibv_sge sge = {(uintptr_t)disk->addr + first * kBlockSize, (uint32_t)blocks * kBlockSize,
                        disk->lkey};
  const int is_rdma_read = command->opcode == kWrite;
  post(connection, &(struct ibv_send_wr){.wr_id = wr_info.wr_id,
                                         .sg_list = &sge,
                                         .num_sge = 1,
                                         .opcode = is_rdma_read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
                                         .send_flags = is_rdma_read ? IBV_SEND_SIGNALED : 0,
                                         .wr.rdma = {rte_le_to_cpu_64(command->address), wr_info.rkey}});
  if (!is_rdma_read) respond(connection, wr_info, 0);
}

static unsigned poll_completions(struct worker* worker) {
  struct ibv_wc done[kBurst];
  const uint16_t count = rdmapmd_poll_cq(worker->cq, done, kBurst);
  for (const struct ibv_wc* wc = done; wc != done + count; ++wc) {
    const union wr_info wr_info = {wc->wr_id};
    struct connection* connection = rdmapmd_qp_context(rdmapmd_wc_qp(worker->cq, wc));
    if (wr_info.kind == kReceive) worker->consumed[worker->consumed_count++] = wr_info.tag;
    if (wc->status != IBV_WC_SUCCESS) continue; /* IBV_EVENT_QP_LAST_WQE_REACHED follows */
    if (wr_info.kind == kReceive) execute(connection, &worker->commands[wr_info.tag]);
    if (wr_info.kind == kRdmaRead) respond(connection, wr_info, 0);
    if (wr_info.kind == kRespond) ++worker->served;
  }
  return count;
}

static void destroy(struct worker* worker, struct connection* connection) {
  check(!rdmapmd_cm_destroy(connection->cm) && !rdmapmd_destroy_qp(connection->qp));
  worker->credits_given -= connection->depth;
  connection->qp = NULL;
}

/* After IBV_EVENT_QP_LAST_WQE_REACHED, the QP consumes no more WRs of the SRQ. The completions of those
 * that it did consume must be polled first, because destroying the QP removes them from the CQ. */
static void drain(struct worker* worker, struct connection* connection) {
  for (unsigned polls = 0; polls <= kCompletions / kBurst && poll_completions(worker) != 0; ++polls)
    refill(worker);
  destroy(worker, connection);
  ++worker->drained;
}

static void poll_async_event(struct worker* worker) {
  struct rdmapmd_event event;
  if (rdmapmd_poll_events(worker->group, &event, 1) == 0) return;
  if (event.type == IBV_EVENT_SRQ_LIMIT_REACHED) refill(worker), ++worker->refills;
  if (event.type == IBV_EVENT_QP_LAST_WQE_REACHED) drain(worker, event.context);
  if (event.type == IBV_EVENT_DEVICE_FATAL) die("the adapter has failed");
}

/* Accepts a connection request, or hands it over to the lcore of its queue. Destroying its endpoint
 * rejects it. */
static void on_connect_request(struct worker* worker, const struct rdmapmd_cm_event* request) {
  struct connect_data connect_data;
  memcpy(&connect_data, request->private_data, sizeof connect_data);
  struct worker* owner = &workers[rte_le_to_cpu_16(connect_data.queue) % rte_lcore_count()];
  const uint16_t depth = rte_le_to_cpu_16(connect_data.depth);
  if (owner != worker && rdmapmd_cm_hand_over(request->cm, owner->group) == 0) return;
  if (depth == 0 || worker->credits_given + depth > kCredits) {
    rdmapmd_cm_destroy(request->cm);
    return;
  }

  struct connection* connection = worker->connections;
  while (connection->qp != NULL) ++connection;
  struct rdmapmd_qp_init init = {.size = sizeof init,
                                 .context = connection,
                                 .pd = pd,
                                 .type = IBV_QPT_RC,
                                 .send_cq = worker->cq,
                                 .recv_cq = worker->cq,
                                 .srq = worker->srq,
                                 .cap = {.max_send_wr = kWrsPerCredit * (uint32_t)depth,
                                         .max_send_sge = 1,
                                         .max_inline_data = sizeof(struct response)}};
  *connection = (struct connection){request->cm, need(rdmapmd_create_qp(worker->group, &init)), depth};
  worker->credits_given += depth;
  rdmapmd_cm_set_context(request->cm, connection);
  const struct accept_data accept_data = {rte_cpu_to_le_32((uint32_t)(disk->length / kBlockSize))};
  const struct rdmapmd_cm_param param = {
      .size = sizeof param,
      .qp = connection->qp,
      .conn = {&accept_data, sizeof accept_data, .initiator_depth = request->conn.initiator_depth,
               .rnr_retry_count = 7}};
  if (rdmapmd_cm_accept(request->cm, &param) == 0)
    ++worker->accepted;
  else
    destroy(worker, connection);
}

static void poll_cm_event(struct worker* worker) {
  struct rdmapmd_cm_event event;
  if (rdmapmd_poll_cm_events(worker->group, &event, 1) == 0 || event.type == RDMA_CM_EVENT_ESTABLISHED)
    return;
  const struct connection* connection = event.context;
  if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) die("the adapter was removed");
  if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST)
    on_connect_request(worker, &event);
  else if (rdmapmd_cm_disconnect(event.cm) != 0) /* it was never connected */
    rdmapmd_modify_qp(connection->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
}

static int serve(void* unused __rte_unused) {
  struct worker* worker = &workers[rte_lcore_index(-1)];
  for (unsigned idle_turns = 0; !atomic_load_explicit(&stopping, memory_order_relaxed);) {
    unsigned work = receive_frames(&worker->port, worker->group);
    work += poll_completions(worker);
    poll_async_event(worker);
    poll_cm_event(worker);
    yield_if_idle(work + transmit_frames(&worker->port, worker->group), &idle_turns);
  }
  return 0;
}

static void open_worker(struct worker* worker, struct rdmapmd_device* device) {
  struct rdmapmd_cq_init cq = {.size = sizeof cq, .entries = kCompletions};
  struct rdmapmd_srq_init srq = {.size = sizeof srq, .pd = pd, .attr = {kReceives, 1}};
  worker->port.index = (uint16_t)(worker - workers);
  worker->group = need(rdmapmd_create_group(device));
  worker->cq = need(rdmapmd_create_cq(worker->group, &cq));
  worker->srq = need(rdmapmd_create_srq(worker->group, &srq));
  worker->commands_mr =
      need(rdmapmd_reg_mr(pd, worker->commands, sizeof worker->commands, IBV_ACCESS_LOCAL_WRITE));
  for (int i = 0; i < kReceives; ++i) worker->consumed[worker->consumed_count++] = (uint16_t)i;
  refill(worker);
}

/* Another lcore may have handed a connection request to this one at the last moment. */
static void close_worker(struct worker* worker) {
  for (struct connection* each = worker->connections; each != worker->connections + kCredits; ++each)
    if (each->qp != NULL) destroy(worker, each);
  for (struct rdmapmd_cm_event event; rdmapmd_poll_cm_events(worker->group, &event, 1) == 1;)
    rdmapmd_cm_destroy(event.cm);
  transmit_frames(&worker->port, worker->group);
  check(!rdmapmd_destroy_srq(worker->srq) && !rdmapmd_destroy_cq(worker->cq) &&
        !rdmapmd_destroy_group(worker->group) && !rdmapmd_dereg_mr(worker->commands_mr));
  printf("lcore %u: %" PRIu64 " connections, %" PRIu64 " commands, %" PRIu64 " refills, %" PRIu64
         " drained, %" PRIu64 " frames forwarded, %" PRIu64 " dropped\n",
         worker->port.index, worker->accepted, worker->served, worker->refills, worker->drained,
         worker->port.forwarded, worker->port.dropped);
}

static void stop(int signal __rte_unused) { stopping = 1; }

int main(int argc, char** argv) {
  const int eal_arguments = rte_eal_init(argc, argv);
  argc -= eal_arguments, argv += eal_arguments;
  if (eal_arguments < 0 || argc < 2 || argc > 3) die("usage: ramdisk_target EAL-OPTIONS -- DEVARGS [BLOCKS]");
  const size_t size = (size_t)kBlockSize * (argc == 3 ? number_in(argv[2]) : 16384);
  void* memory = rte_zmalloc(NULL, size, kBlockSize);
  workers = rte_calloc(NULL, rte_lcore_count(), sizeof *workers, 0);
  if (memory == NULL || workers == NULL) die("there is no memory for a disk of that size");

  if (strstr(argv[1], "owner=app") != NULL) start_ports((uint16_t)rte_lcore_count());
  struct rdmapmd_device* device = need(rdmapmd_open(argv[1]));
  pd = need(rdmapmd_alloc_pd(device));
  /* On iWARP, the local buffer of an RDMA read needs remote write access. */
  disk = need(rdmapmd_reg_mr(pd, memory, size, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
  for (unsigned i = 0; i < rte_lcore_count(); ++i) open_worker(&workers[i], device);

  const struct rdmapmd_cm_init init = {.size = sizeof init, .port_space = RDMA_PS_TCP};
  const struct sockaddr_in6 any = {.sin6_family = AF_INET6, .sin6_port = rte_cpu_to_be_16(RAMDISK_PORT)};
  struct rdmapmd_cm* listener = need(rdmapmd_cm_create(workers->group, &init));
  check(!rdmapmd_cm_bind(listener, (const struct sockaddr*)&any) && !rdmapmd_cm_listen(listener, 0));
  signal(SIGINT, stop), signal(SIGTERM, stop);
  printf("serving %zu blocks from %u lcores\n", size / kBlockSize, rte_lcore_count());
  fflush(stdout);

  rte_eal_mp_remote_launch(serve, NULL, CALL_MAIN);
  rte_eal_mp_wait_lcore();

  check(!rdmapmd_cm_destroy(listener));
  for (unsigned i = rte_lcore_count(); i-- != 0;) close_worker(&workers[i]);
  check(!rdmapmd_dereg_mr(disk) && !rdmapmd_dealloc_pd(pd) && !rdmapmd_close(device));
  stop_ports();
  return rte_eal_cleanup();
}
