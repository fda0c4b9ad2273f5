/* The key-value server's client. It reads lines such as "set KEY VALUE", "get KEY" and "del KEY", and prints
 * a line for each.
 *
 *   cc client.c $(pkg-config --cflags --libs rdmapmd) -o kv_client
 *   ./kv_client EAL-OPTIONS -- DEVARGS SERVER-IP
 *
 * On InfiniBand, give the server's GID and then its LID.
 */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): for ppoll */
#include <netdb.h>
#include <unistd.h>

#include "common.h"

static struct adapter adapter;
static struct rdmapmd_qp* qp;
static int connected, awaits_reply;
static unsigned requests; /* posted, and not yet complete */

static struct rdmapmd_cm* connect_to(const char* host, const char* lid) {
  struct addrinfo* found = NULL;
  if (getaddrinfo(host, NULL, &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &found) != 0)
    errx(EXIT_FAILURE, "%s is not an IP address", host);
  struct sockaddr_in6 server = {0}; /* IPv4 has its port in the same place */
  memcpy(&server, found->ai_addr, found->ai_addrlen);
  freeaddrinfo(found);
  server.sin6_port = htons(kPort);

  const struct rdmapmd_cm_init init = {.size = sizeof init, .port_space = RDMA_PS_TCP};
  struct rdmapmd_cm* cm = rdmapmd_cm_create(adapter.group, &init);
  qp = create_qp(&adapter, NULL);
  check(cm && qp && !rdmapmd_cm_resolve(cm, (const struct sockaddr*)&server));
  if (lid != NULL) {
    struct ibv_path_record path = {
        .dlid = htons((uint16_t)strtoul(lid, NULL, 0)), .pkey = 0xffff, .mtu = IBV_MTU_1024};
    memcpy(&path.dgid, &server.sin6_addr, sizeof path.dgid);
    check(!rdmapmd_cm_set_path(cm, &path));
  }
  check(
      !rdmapmd_cm_connect(cm, &(struct rdmapmd_cm_param){.size = sizeof(struct rdmapmd_cm_param), .qp = qp}));
  return cm;
}

static void send_request(char* line) {
  static const char* const kOperations[] = {"get", "set", "del"};
  char* value = NULL;
  line[strcspn(line, "\r\n")] = 0;
  const char* command = strtok_r(line, " \t", &value);
  const char* key = strtok_r(NULL, " \t", &value);
  if (command == NULL) return;
  struct header header = {.operation = kGet};
  while (header.operation <= kDelete && strcmp(command, kOperations[header.operation]) != 0)
    ++header.operation;
  const size_t size = key != NULL ? strlen(value) : 0;
  if (header.operation > kDelete || key == NULL || (header.operation != kSet && size != 0))
    errx(EXIT_FAILURE, "the commands are: set KEY VALUE, get KEY, del KEY");
  if (strlen(key) > kKeySize || size > kMaxValue)
    errx(EXIT_FAILURE, "a key has %d bytes at most, and a value %d", kKeySize, kMaxValue);
  memcpy(header.key, key, strlen(key));

  struct rte_mbuf* mbuf = rte_pktmbuf_alloc(adapter.pool);
  if (mbuf == NULL) errx(EXIT_FAILURE, "the mempool is empty");
  memcpy(rte_pktmbuf_append(mbuf, sizeof header), &header, sizeof header);
  memcpy(rte_pktmbuf_append(mbuf, (uint16_t)size), value, size);
  if (!send_mbuf(&adapter, qp, mbuf)) errx(EXIT_FAILURE, "the QP refuses a request");
  awaits_reply = 1;
  ++requests;
}

static void print_reply(const struct rte_mbuf* mbuf) {
  static const char* const kStatuses[] = {"ok", "not found", "the server is full", "malformed"};
  const struct header* header = rte_pktmbuf_mtod(mbuf, const struct header*);
  if (mbuf->data_len < sizeof *header || header->status > kMalformed)
    errx(EXIT_FAILURE, "the reply is malformed");
  if (header->operation == kGet && header->status == kOk)
    printf("%.*s\n", mbuf->data_len - (int)sizeof *header, (const char*)(header + 1));
  else
    puts(kStatuses[header->status]);
  awaits_reply = 0;
}

/* One turn of the loop. Returns whether it found work. */
static int poll_adapter(void) {
  struct ibv_wc wc;
  if (rdmapmd_poll_cq(adapter.cq, &wc, 1) == 1) {
    if (wc.status != IBV_WC_SUCCESS)
      errx(EXIT_FAILURE, "%s. %s", rdmapmd_wc_status_str(wc.status), rdmapmd_qp_error(qp));
    if (wc.opcode == IBV_WC_RECV)
      print_reply(mbuf_of(&wc));
    else
      --requests;
    rte_pktmbuf_free(mbuf_of(&wc));
    return 1;
  }
  struct rdmapmd_cm_event event;
  if (rdmapmd_poll_cm_events(adapter.group, &event, 1) == 0) return 0;
  if (event.type == RDMA_CM_EVENT_REJECTED)
    errx(EXIT_FAILURE, "rejected: %s", rdmapmd_reject_reason_str(event.status));
  if (event.type != RDMA_CM_EVENT_ESTABLISHED)
    errx(EXIT_FAILURE, "%s. %s", rdmapmd_cm_event_str(event.type), rdmapmd_qp_error(qp));
  return connected = 1;
}

int main(int argc, char** argv) {
  const int eal_arguments = rte_eal_init(argc, argv);
  if (eal_arguments < 0 || argc - eal_arguments < 3 || argc - eal_arguments > 4)
    errx(EXIT_FAILURE, "usage: kv_client EAL-OPTIONS -- DEVARGS SERVER-IP [SERVER-LID]");
  argv += eal_arguments;
  setlinebuf(stdout);
  setvbuf(stdin, NULL, _IONBF, 0); /* so that ppoll sees each line that is left */
  adapter = open_adapter(argv[1], "kv_client", 8);
  struct rdmapmd_cm* cm = connect_to(argv[2], argv[3]);

  /* The adapter is polled while the client waits for a line, so that it answers the server's keepalives. */
  char* line = NULL;
  size_t room = 0;
  for (int armed = 0;;) {
    const int is_ready = connected && !awaits_reply && requests == 0;
    if (poll_adapter() || !rest(&adapter, &armed, is_ready ? STDIN_FILENO : -1)) continue;
    if (getline(&line, &room, stdin) < 0) break;
    send_request(line);
  }

  free(line);
  check(!rdmapmd_cm_destroy(cm) && !rdmapmd_destroy_qp(qp));
  close_adapter(&adapter);
  return rte_eal_cleanup();
}
