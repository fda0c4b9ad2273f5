/* A key-value server on one lcore. It answers each request in the mbuf that brought it, and sleeps when idle.
 *
 *   cc server.c $(pkg-config --cflags --libs rdmapmd) -o kv_server
 *   ./kv_server EAL-OPTIONS -- DEVARGS
 *
 * SIGINT or SIGTERM ends it.
 */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): for ppoll */
#include <rte_hash.h>
#include <signal.h>
#include <sys/queue.h>
#include <sys/signalfd.h>

#include "common.h"

/* iWARP ends a connection that finds the SRQ empty, so the SRQ has more receives than there are clients. */
enum { kMaxClients = 256, kReceives = 2 * kMaxClients, kMaxKeys = 1 << 16, kBurst = 32, kIdleTurns = 1000 };

struct value {
  uint16_t size;
  char bytes[];
};

struct client {
  LIST_ENTRY(client) link;
  struct rdmapmd_cm* cm; /* NULL once the connection has ended */
  struct rdmapmd_qp* qp;
  unsigned replies; /* posted, and not yet complete */
};

static struct adapter adapter;
static struct rte_hash* table;
static LIST_HEAD(, client) clients;
static unsigned client_count;

static uint8_t set(const char* key, const char* bytes, uint16_t size, struct value* old) {
  struct value* value = malloc(sizeof *value + size);
  if (value == NULL || rte_hash_add_key_data(table, key, value) != 0) return free(value), kFull;
  value->size = size;
  memcpy(value->bytes, bytes, size);
  free(old);
  return kOk;
}

/* Turns a request into its reply. */
static void execute(struct rte_mbuf* mbuf) {
  struct header* header = rte_pktmbuf_mtod(mbuf, struct header*);
  const int value_size = mbuf->data_len - (int)sizeof *header;
  struct value* found = NULL;
  mbuf->pkt_len = mbuf->data_len = sizeof *header;
  if (value_size < 0) memset(header, 0, sizeof *header);
  rte_hash_lookup_data(table, header->key, (void**)&found);
  header->status = kOk;
  if (value_size < 0 || header->operation > kDelete) {
    header->status = kMalformed;
  } else if (header->operation == kSet) {
    header->status = set(header->key, (const char*)(header + 1), (uint16_t)value_size, found);
  } else if (found == NULL) {
    header->status = kNotFound;
  } else if (header->operation == kGet) {
    memcpy(rte_pktmbuf_append(mbuf, found->size), found->bytes, found->size);
  } else {
    rte_hash_del_key(table, header->key);
    free(found);
  }
}

/* Ends a connection. That flushes its send WRs, and the QP is kept until their CQEs return the mbufs. */
static void drop(struct client* client) {
  if (client->cm != NULL) {
    if (client->replies != 0)
      check(!rdmapmd_modify_qp(client->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
    check(!rdmapmd_cm_destroy(client->cm));
    client->cm = NULL;
  }
  if (client->replies != 0) return;
  check(!rdmapmd_destroy_qp(client->qp));
  LIST_REMOVE(client, link);
  free(client);
  printf("%u clients\n", --client_count);
}

static void on_completion(const struct ibv_wc* wc) {
  struct rdmapmd_qp* qp = rdmapmd_wc_qp(adapter.cq, wc); /* NULL if an earlier CQE led to drop() */
  struct client* client = qp != NULL ? rdmapmd_qp_context(qp) : NULL;
  const int is_request = rdmapmd_wc_mbuf(wc) != NULL;
  const int ok = client != NULL && client->cm != NULL && wc->status == IBV_WC_SUCCESS;
  if (ok && is_request) {
    execute(mbuf_of(wc));
    if (send_mbuf(&adapter, qp, mbuf_of(wc)))
      ++client->replies;
    else
      drop(client);
    return;
  }
  rte_pktmbuf_free(mbuf_of(wc));
  if (client != NULL && !is_request) --client->replies;
  if (client != NULL && !ok) drop(client);
}

static void on_connect_request(struct rdmapmd_cm* cm) {
  struct client* client = client_count < kMaxClients ? calloc(1, sizeof *client) : NULL;
  struct rdmapmd_qp* qp = client != NULL ? create_qp(&adapter, client) : NULL;
  if (qp == NULL) {
    free(client);
    check(!rdmapmd_cm_destroy(cm)); /* this rejects the request */
    return;
  }
  client->cm = cm;
  client->qp = qp;
  LIST_INSERT_HEAD(&clients, client, link);
  printf("%u clients\n", ++client_count);
  rdmapmd_cm_set_context(cm, client);
  /* By default the client chooses the ACK timeout, and could so turn the keepalive off. */
  const struct rdmapmd_cm_param param = {.size = sizeof param, .qp = qp, .ack_timeout = 17};
  if (rdmapmd_cm_accept(cm, &param) != 0) drop(client);
}

/* One turn of the loop. Returns how much work it found. The library logs why a QP has failed. */
static unsigned serve(void) {
  struct ibv_wc done[kBurst];
  const uint16_t count = rdmapmd_poll_cq(adapter.cq, done, kBurst);
  for (uint16_t i = 0; i < count; ++i) on_completion(&done[i]);
  rdmapmd_flush(adapter.group);

  struct rdmapmd_event event;
  const uint16_t events = rdmapmd_poll_events(adapter.group, &event, 1);
  if (events != 0 && event.type == IBV_EVENT_DEVICE_FATAL) errx(EXIT_FAILURE, "the adapter has failed");
  if (events != 0 && event.type == IBV_EVENT_QP_LAST_WQE_REACHED) drop(event.context);

  struct rdmapmd_cm_event cm_event;
  if (rdmapmd_poll_cm_events(adapter.group, &cm_event, 1) == 0) return count + events;
  if (cm_event.type == RDMA_CM_EVENT_CONNECT_REQUEST)
    on_connect_request(cm_event.cm);
  else if (cm_event.type != RDMA_CM_EVENT_ESTABLISHED && cm_event.context != NULL)
    drop(cm_event.context);
  return 1;
}

static struct rdmapmd_cm* listen_on_all_addresses(void) {
  const struct rdmapmd_cm_init init = {.size = sizeof init, .port_space = RDMA_PS_TCP};
  const struct sockaddr_in6 any = {.sin6_family = AF_INET6, .sin6_port = htons(kPort)};
  struct rdmapmd_cm* listener = rdmapmd_cm_create(adapter.group, &init);
  check(listener && !rdmapmd_cm_set_option(listener, RDMA_OPTION_ID_AFONLY, 0) &&
        !rdmapmd_cm_bind(listener, (const struct sockaddr*)&any) &&
        !rdmapmd_cm_listen(listener, kMaxClients));
  return listener;
}

int main(int argc, char** argv) {
  sigset_t signals; /* blocked before EAL starts its threads, so that only the signalfd gets them */
  sigemptyset(&signals), sigaddset(&signals, SIGINT), sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, NULL);
  struct pollfd ending = {.fd = signalfd(-1, &signals, 0), .events = POLLIN};
  const int eal_arguments = rte_eal_init(argc, argv);
  if (eal_arguments < 0 || argc - eal_arguments != 2)
    errx(EXIT_FAILURE, "usage: kv_server EAL-OPTIONS -- DEVARGS");
  setlinebuf(stdout);

  adapter = open_adapter(argv[argc - 1], "kv_server", kReceives);
  table = rte_hash_create(&(struct rte_hash_parameters){
      .name = "kv", .entries = kMaxKeys, .key_len = kKeySize, .socket_id = SOCKET_ID_ANY});
  if (table == NULL) errx(EXIT_FAILURE, "there is no memory for the table: give EAL more");
  struct rdmapmd_cm* listener = listen_on_all_addresses();
  printf("serving on port %d\n", kPort);

  /* It spins for a while before it sleeps, because a client's next request usually follows at once. */
  int armed = 0;
  for (unsigned turn = 1, idle = 0; turn % (1 << 16) != 0 || poll(&ending, 1, 0) == 0; ++turn) {
    idle = serve() != 0 ? 0 : idle < kIdleTurns ? idle + 1 : idle;
    if (idle == kIdleTurns && rest(&adapter, &armed, ending.fd)) break;
  }

  check(!rdmapmd_cm_destroy(listener));
  for (struct client *client = LIST_FIRST(&clients), *next = NULL; client != NULL; client = next) {
    next = LIST_NEXT(client, link);
    drop(client);
  }
  while (client_count != 0) serve();
  close_adapter(&adapter);
  return rte_eal_cleanup();
}
