// usage: exit_connected serve
//        exit_connected ADDRESS HOW
// The client makes some connections, and ends its process in one of several ways. The server succeeds once it
// has a DISCONNECTED event for each.
#include <poll.h>
#include <rdma/rdma_verbs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "lab/must.h"

namespace {

constexpr int kConnections = 20;
std::vector<rdma_cm_id*> ids;

rdma_cm_id* make_endpoint(const char* host) {
  const rdma_addrinfo hints{.ai_flags = host == nullptr ? RAI_PASSIVE : 0, .ai_port_space = RDMA_PS_TCP};
  rdma_addrinfo* info = nullptr;
  must(rdma_getaddrinfo(host, "7471", &hints, &info) == 0);
  ibv_qp_init_attr init{.cap = {1, 1, 1, 1}, .sq_sig_all = 1};
  rdma_cm_id* id = nullptr;
  must(rdma_create_ep(&id, info, nullptr, &init) == 0);
  rdma_freeaddrinfo(info);
  return id;
}

void serve() {
  rdma_cm_id* listener = make_endpoint(nullptr);
  must(rdma_listen(listener, 0) == 0);
  std::puts("listening");
  std::fflush(stdout);
  for (int i = 0; i < kConnections; ++i)
    must(rdma_get_request(listener, &ids.emplace_back()) == 0 && rdma_accept(ids.back(), nullptr) == 0);
  for (rdma_cm_id* id : ids) {
    pollfd events{id->channel->fd, POLLIN};
    if (poll(&events, 1, 20'000) != 1) throw std::runtime_error("a connection did not end");
    rdma_cm_event* event = nullptr;
    must(rdma_get_cm_event(id->channel, &event) == 0 && event->event == RDMA_CM_EVENT_DISCONNECTED);
  }
}

// Makes one zero-length RDMA WRITE, and aborts if it fails.
void write_or_abort(rdma_cm_id* id) {
  ibv_wc wc{};
  if (rdma_post_writev(id, nullptr, nullptr, 0, 0, 0, 0) != 0 || rdma_get_send_comp(id, &wc) != 1 ||
      wc.status != IBV_WC_SUCCESS)
    std::abort();
}

void end_process(const std::string& how) {
  if (how == "_exit") _exit(0);
  if (how == "quick_exit") std::quick_exit(0);
  if (how == "signal") {
    std::signal(SIGTERM, [](int) { std::exit(0); });
    std::raise(SIGTERM);
  } else if (how == "destroy") {
    for (rdma_cm_id* id : std::exchange(ids, {})) rdma_destroy_ep(id);
  } else if (how == "thread") {
    std::thread([id = ids.back()] {
      for (;;) write_or_abort(id);
    }).detach();
  } else if (how == "child") {
    if (fork() == 0) _exit(0);
    wait(nullptr);
    for (rdma_cm_id* id : ids) write_or_abort(id);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc == 2) return serve(), EXIT_SUCCESS;
  if (argc != 3) throw std::invalid_argument("usage: exit_connected serve | ADDRESS HOW");
  // This exit handler is registered before the first call of librdmacm, and must still find the connections
  // working.
  std::atexit([] {
    if (!ids.empty()) write_or_abort(ids.front());
  });
  for (int i = 0; i < kConnections; ++i)
    must(rdma_connect(ids.emplace_back(make_endpoint(argv[1])), nullptr) == 0);
  end_process(argv[2]);
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::fprintf(stderr, "exit_connected: %s\n", error.what());
  return EXIT_FAILURE;
}
