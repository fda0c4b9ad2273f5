/* The RAM disk's load generator. It writes every block, reads and writes at random, and reads every block.
 * Each block that it reads is compared with what it last wrote there.
 *
 *   ramdisk_load EAL-OPTIONS -- DEVARGS TARGET-IP [RANDOM-COMMANDS]
 */
#include <inttypes.h>
#include <netdb.h>
#include <rte_cycles.h>
#include <rte_eal.h>
#include <rte_lcore.h>
#include <rte_malloc.h>
#include <rte_random.h>
#include <stdatomic.h>
#include <string.h>

#include "protocol.h"
#include "setup.h"

enum { kQueuesPerLcore = 2, kDepth = 8, kBlockWords = kBlockSize / sizeof(uint64_t) };

/* A command slot. It has one command outstanding at a time, and its own range of the disk. */
struct slot {
  uint64_t data[kMaxBlocks][kBlockWords];
  struct command command;
  struct ibv_mw* window; /* NULL if the adapter has none */
  uint32_t first, end;
  uint32_t written, read; /* the next block of the first pass (writes) and the last (reads) */
  uint32_t random_left;
  uint64_t* seeds; /* for each block, the seed of its contents */
};

/* One connection to the target, like an NVMe queue pair. */
struct queue {
  struct slot slots[kDepth];
  struct response responses[kDepth];
  struct rdmapmd_cm* cm;
  struct rdmapmd_qp* qp;
  struct rdmapmd_cq* cq;
  struct ibv_mr* mr;
  unsigned index, busy_slots;
  enum { kConnecting, kWorking, kDisconnecting, kDisconnected } state;
  uint64_t commands, bytes, verified, invalidated;
};

static struct rdmapmd_group* groups[RTE_MAX_LCORE];
static struct queue* queues;
static unsigned queue_count;
static struct rdmapmd_pd* pd;
static int has_windows;
static uint32_t random_commands = 100000;
static atomic_uint lcores_at_work;

static uint64_t word_of(uint64_t seed, size_t index) { return seed + index * 0x9e3779b97f4a7c15; }

static void post(struct queue* queue, const struct ibv_send_wr* wr) {
  if (rdmapmd_post_send(queue->qp, wr, 1, RDMAPMD_MORE) != 1) die("a send WR is refused");
}

static void post_response_recv(struct queue* queue, uint64_t index) {
  struct ibv_sge sge = {(uintptr_t)&queue->responses[index], sizeof(struct response), queue->mr->lkey};
  if (rdmapmd_post_recv(queue->qp, &(struct ibv_recv_wr){index, NULL, &sge, 1}, 1) != 1)
    die("a receive WR is refused");
}

/* Returns the R_Key for a command's buffer. With memory windows, it binds a type 2 window to just those
 * bytes, and the target's response invalidates it. */
static uint32_t bind_rkey(struct queue* queue, struct slot* slot, size_t size) {
  if (slot->window == NULL) return queue->mr->rkey;
  const uint32_t rkey =
      ibv_inc_rkey(slot->command.invalidate ? rte_le_to_cpu_32(slot->command.rkey) : slot->window->rkey);
  const struct ibv_mw_bind_info range = {queue->mr, (uintptr_t)slot->data, size,
                                         IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE};
  post(queue, &(struct ibv_send_wr){.opcode = IBV_WR_BIND_MW, .bind_mw = {slot->window, rkey, range}});
  return rkey;
}

static uint32_t submit(struct queue* queue, struct slot* slot, enum opcode opcode, uint32_t first,
                       uint32_t most) {
  const uint32_t blocks = RTE_MIN(most, slot->end - first);
  for (uint32_t block = 0; opcode == kWrite && block < blocks; ++block) {
    const uint64_t seed = slot->seeds[first + block - slot->first] = rte_rand();
    for (size_t i = 0; i < kBlockWords; ++i) slot->data[block][i] = word_of(seed, i);
  }
  if (opcode == kRead) memset(slot->data, 0, (size_t)blocks * kBlockSize);
  const uint32_t rkey = bind_rkey(queue, slot, (size_t)blocks * kBlockSize);
  slot->command = (struct command){opcode,
                                   slot->window != NULL,
                                   rte_cpu_to_le_16((uint16_t)(slot - queue->slots)),
                                   rte_cpu_to_le_32(first),
                                   rte_cpu_to_le_32(blocks),
                                   rte_cpu_to_le_32(rkey),
                                   rte_cpu_to_le_64((uintptr_t)slot->data)};
  struct ibv_sge sge = {(uintptr_t)&slot->command, sizeof slot->command, 0};
  post(queue, &(struct ibv_send_wr){.sg_list = &sge,
                                    .num_sge = 1,
                                    .opcode = IBV_WR_SEND,
                                    .send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE});
  return blocks;
}

/* Submits a slot's next command, or disconnects when all the queue's slots are done. */
static void submit_next(struct queue* queue, struct slot* slot) {
  if (slot->written != slot->end) {
    slot->written += submit(queue, slot, kWrite, slot->written, kMaxBlocks);
  } else if (slot->random_left != 0 && slot->first != slot->end) {
    --slot->random_left;
    submit(queue, slot, rte_rand_max(2) != 0 ? kRead : kWrite,
           slot->first + (uint32_t)rte_rand_max(slot->end - slot->first), 1U << rte_rand_max(5));
  } else if (slot->read != slot->end) {
    slot->read += submit(queue, slot, kRead, slot->read, kMaxBlocks);
  } else if (--queue->busy_slots == 0) {
    queue->state = kDisconnecting;
    check(!rdmapmd_cm_disconnect(queue->cm));
  }
}

static void on_response(struct queue* queue, const struct ibv_wc* wc) {
  const struct response response = queue->responses[wc->wr_id];
  struct slot* slot = &queue->slots[rte_le_to_cpu_16(response.tag) % kDepth];
  const uint32_t first = rte_le_to_cpu_32(slot->command.first_block),
                 blocks = rte_le_to_cpu_32(slot->command.blocks);
  if (response.error != 0) die("block %u: %s", first, strerror(rte_le_to_cpu_16(response.error)));
  queue->invalidated += (wc->wc_flags & IBV_WC_WITH_INV) != 0;
  for (uint32_t block = 0; slot->command.opcode == kRead && block < blocks; ++block, ++queue->verified)
    for (size_t i = 0; i < kBlockWords; ++i)
      if (slot->data[block][i] != word_of(slot->seeds[first + block - slot->first], i))
        die("block %u is wrong at byte %zu", first + block, i * sizeof(uint64_t));
  ++queue->commands;
  queue->bytes += (uint64_t)blocks * kBlockSize;
  post_response_recv(queue, wc->wr_id);
  submit_next(queue, slot);
}

static void begin(struct queue* queue, const struct rdmapmd_cm_event* event) {
  struct accept_data accept_data;
  memcpy(&accept_data, event->private_data, sizeof accept_data);
  const uint64_t blocks = rte_le_to_cpu_32(accept_data.blocks), parts = (uint64_t)queue_count * kDepth;
  queue->state = kWorking;
  queue->busy_slots = kDepth;
  for (unsigned i = 0; i < kDepth; ++i) {
    struct slot* slot = &queue->slots[i];
    const uint64_t part = queue->index * kDepth + i;
    slot->first = slot->written = slot->read = (uint32_t)(blocks * part / parts);
    slot->end = (uint32_t)(blocks * (part + 1) / parts);
    slot->random_left = (uint32_t)(random_commands * (part + 1) / parts - random_commands * part / parts);
    slot->seeds = calloc(slot->end - slot->first + 1, sizeof *slot->seeds);
    if (slot->seeds == NULL) die("there is no memory for a disk of that size");
    post_response_recv(queue, i);
    submit_next(queue, slot);
  }
}

static unsigned poll_completions(struct queue* queue) {
  struct ibv_wc done[kBurst];
  const uint16_t count = rdmapmd_poll_cq(queue->cq, done, kBurst);
  for (const struct ibv_wc* wc = done; wc != done + count && queue->state == kWorking; ++wc) {
    if (wc->status != IBV_WC_SUCCESS) die("the connection has failed, with the status %d", wc->status);
    if (wc->opcode == IBV_WC_RECV) on_response(queue, wc);
  }
  return count;
}

/* Returns how many queues have ended. */
static unsigned poll_cm_event(struct rdmapmd_group* group) {
  struct rdmapmd_cm_event event;
  if (rdmapmd_poll_cm_events(group, &event, 1) == 0 || event.type == RDMA_CM_EVENT_TIMEWAIT_EXIT) return 0;
  struct queue* queue = event.context;
  if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) die("the adapter was removed");
  if (event.type == RDMA_CM_EVENT_ESTABLISHED)
    begin(queue, &event);
  else if (queue->state == kDisconnecting)
    queue->state = kDisconnected;
  else
    die("the target %s", queue->state == kWorking               ? "has gone"
                         : event.type == RDMA_CM_EVENT_REJECTED ? "refuses"
                                                                : "does not answer");
  return queue->state == kDisconnected;
}

/* A poll group may receive frames for the others, so each lcore polls until all lcores are done. */
static int generate(void* unused __rte_unused) {
  const size_t index = (size_t)rte_lcore_index(-1);
  for (unsigned gone = 0, idle_turns = 0; lcores_at_work != 0;) {
    unsigned work = 0;
    for (unsigned i = 0; i < kQueuesPerLcore; ++i)
      work += poll_completions(&queues[index * kQueuesPerLcore + i]);
    if (poll_cm_event(groups[index]) != 0 && ++gone == kQueuesPerLcore) --lcores_at_work;
    yield_if_idle(work, &idle_turns);
  }
  return 0;
}

static void open_queue(struct queue* queue, struct rdmapmd_group* group, const struct sockaddr* target) {
  const unsigned exposed =
      has_windows ? IBV_ACCESS_MW_BIND : IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
  queue->index = (unsigned)(queue - queues);
  queue->mr = need(rdmapmd_reg_mr(pd, queue, offsetof(struct queue, cm), IBV_ACCESS_LOCAL_WRITE | exposed));
  for (unsigned i = 0; has_windows && i < kDepth; ++i)
    queue->slots[i].window = need(rdmapmd_alloc_mw(pd, IBV_MW_TYPE_2));
  struct rdmapmd_cq_init cq = {.size = sizeof cq, .entries = 5 * kDepth};
  queue->cq = need(rdmapmd_create_cq(group, &cq));
  struct rdmapmd_qp_init qp = {.size = sizeof qp,
                               .pd = pd,
                               .type = IBV_QPT_RC,
                               .send_cq = queue->cq,
                               .recv_cq = queue->cq,
                               .cap = {4 * kDepth, kDepth, 1, 1, sizeof(struct command)}};
  queue->qp = need(rdmapmd_create_qp(group, &qp));

  const struct rdmapmd_cm_init init = {.size = sizeof init, .context = queue, .port_space = RDMA_PS_TCP};
  const struct connect_data connect_data = {rte_cpu_to_le_16((uint16_t)queue->index),
                                            rte_cpu_to_le_16(kDepth)};
  const struct rdmapmd_cm_param param = {
      .size = sizeof param,
      .qp = queue->qp,
      .conn = {&connect_data, sizeof connect_data, .responder_resources = kDepth, .retry_count = 7,
               .rnr_retry_count = 7}};
  queue->cm = need(rdmapmd_cm_create(group, &init));
  check(!rdmapmd_cm_resolve(queue->cm, target) && !rdmapmd_cm_connect(queue->cm, &param));
}

static void close_queue(struct queue* queue) {
  check(!rdmapmd_cm_destroy(queue->cm) && !rdmapmd_destroy_qp(queue->qp) && !rdmapmd_destroy_cq(queue->cq));
  for (struct slot* slot = queue->slots; slot != queue->slots + kDepth; ++slot) {
    check(slot->window == NULL || !rdmapmd_dealloc_mw(slot->window));
    free(slot->seeds);
  }
  check(!rdmapmd_dereg_mr(queue->mr));
}

static void report(double seconds) {
  uint64_t commands = 0, bytes = 0, verified = 0, invalidated = 0;
  for (const struct queue* queue = queues; queue != queues + queue_count; ++queue)
    commands += queue->commands, bytes += queue->bytes, verified += queue->verified,
        invalidated += queue->invalidated;
  printf("%" PRIu64 " commands, %" PRIu64 " keys invalidated, %" PRIu64
         " blocks verified: %.0f commands/s, %.1f MB/s\n",
         commands, invalidated, verified, (double)commands / seconds, (double)bytes / seconds / 1e6);
}

int main(int argc, char** argv) {
  const int eal_arguments = rte_eal_init(argc, argv);
  argc -= eal_arguments, argv += eal_arguments;
  struct addrinfo* target = NULL;
  if (eal_arguments < 0 || argc < 3 || argc > 4 ||
      getaddrinfo(argv[2], RTE_STR(RAMDISK_PORT), &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &target) !=
          0)
    die("usage: ramdisk_load EAL-OPTIONS -- DEVARGS TARGET-IP [RANDOM-COMMANDS]");
  if (argc == 4) random_commands = number_in(argv[3]);

  struct rdmapmd_device* device = need(rdmapmd_open(argv[1]));
  struct rdmapmd_device_info info = {.size = sizeof info};
  check(!rdmapmd_query_device(device, &info));
  has_windows = (info.attr.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B) != 0;
  pd = need(rdmapmd_alloc_pd(device));
  lcores_at_work = rte_lcore_count();
  queue_count = rte_lcore_count() * kQueuesPerLcore;
  queues = rte_calloc(NULL, queue_count, sizeof *queues, 0);
  if (queues == NULL) die("there is no memory for the queues: give EAL more");
  for (unsigned i = 0; i < rte_lcore_count(); ++i) groups[i] = need(rdmapmd_create_group(device));
  for (unsigned i = 0; i < queue_count; ++i)
    open_queue(&queues[i], groups[i / kQueuesPerLcore], target->ai_addr);
  freeaddrinfo(target);

  const uint64_t start = rte_rdtsc();
  rte_eal_mp_remote_launch(generate, NULL, CALL_MAIN);
  rte_eal_mp_wait_lcore();
  report((double)(rte_rdtsc() - start) / (double)rte_get_tsc_hz());

  for (unsigned i = 0; i < queue_count; ++i) close_queue(&queues[i]);
  for (unsigned i = rte_lcore_count(); i-- != 0;) check(!rdmapmd_destroy_group(groups[i]));
  check(!rdmapmd_dealloc_pd(pd) && !rdmapmd_close(device));
  return rte_eal_cleanup();
}
