// The fixture for tests of librdmacm, whose ids connect to each other within one process.
#pragma once

#include <netdb.h>

#include <cstring>
#include <vector>

#include "facade/verbs.h"

namespace rdmapmd::test {

// Returns the errno of a librdmacm call that failed, or 0.
inline int errno_if_failed(int result) { return result == 0 ? 0 : errno; }

struct SocketAddress : sockaddr_storage {
  explicit SocketAddress(const std::string& ip, __be16 port = 0) : sockaddr_storage{} {
    const addrinfo numeric{.ai_flags = AI_NUMERICHOST};
    addrinfo* found = nullptr;
    check_ok(getaddrinfo(ip.c_str(), std::to_string(ntohs(port)).c_str(), &numeric, &found));
    std::memcpy(static_cast<sockaddr_storage*>(this), found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
  }
  sockaddr* get() { return reinterpret_cast<sockaddr*>(this); }
};

// Two event channels, for servers and for clients. The ids that a test leaves are destroyed after it.
class CmIds : public Verbs {
 protected:
  ~CmIds() override {
    while (!ids_.empty()) destroy(ids_.back());
    for (rdma_event_channel* each : {server_channel, client_channel}) rdma_destroy_event_channel(each);
  }

  rdma_cm_id* keep(rdma_cm_id* id) { return ids_.emplace_back(id); }
  rdma_cm_id* release(rdma_cm_id* id) {
    std::erase(ids_, id);
    return id;
  }
  void destroy(rdma_cm_id* id) { rdma_destroy_ep(release(id)); }

  rdma_cm_id* make_id(rdma_event_channel* events, rdma_port_space space = RDMA_PS_TCP) {
    rdma_cm_id* id = nullptr;
    check_ok(rdma_create_id(events, &id, nullptr, space));
    return keep(id);
  }

  rdma_cm_id* make_bound(rdma_event_channel* events, rdma_port_space space = RDMA_PS_TCP) {
    rdma_cm_id* id = make_id(events, space);
    check_ok(rdma_bind_addr(id, SocketAddress(own_ip()).get()));
    return id;
  }

  rdma_cm_id* make_listener(rdma_event_channel* events, rdma_port_space space = RDMA_PS_TCP) {
    rdma_cm_id* id = make_bound(events, space);
    check_ok(rdma_listen(id, 0));
    return id;
  }

  // Creates an id that has resolved its route to the listener.
  rdma_cm_id* make_client(rdma_cm_id* listener) {
    rdma_cm_id* id = make_id(client_channel, listener->ps);
    resolve(id, SocketAddress(own_ip(), rdma_get_src_port(listener)));
    return id;
  }

  // Resolves the address and the route. No other id may have events queued on this id's channel.
  static void resolve(rdma_cm_id* id, SocketAddress peer) {
    check_ok(rdma_resolve_addr(id, nullptr, peer.get(), kTimeoutMs));
    expect_event(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
    check_ok(rdma_resolve_route(id, kTimeoutMs));
    expect_event(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
  }

  static rdma_cm_id* with_qp(rdma_cm_id* id) {
    ibv_qp_init_attr init{.cap = {2, 2, 1, 1}, .qp_type = id->qp_type, .sq_sig_all = 1};
    check_ok(rdma_create_qp(id, nullptr, &init));
    return id;
  }

  // Starts to connect a new client, which has a QP, and returns it.
  rdma_cm_id* start_connect(rdma_cm_id* listener, rdma_conn_param* param = nullptr) {
    rdma_cm_id* client = with_qp(make_client(listener));
    check_ok(rdma_connect(client, param));
    return client;
  }

  rdma_cm_id* get_request(rdma_event_channel* events) {
    return keep(expect_event(events, RDMA_CM_EVENT_CONNECT_REQUEST).id);
  }

  // Accepts the next request on `server_channel`, waits until both ends are established, and returns the
  // server.
  rdma_cm_id* establish(rdma_conn_param* param = nullptr) {
    rdma_cm_id* server = with_qp(get_request(server_channel));
    check_ok(rdma_accept(server, param));
    expect_event(client_channel, RDMA_CM_EVENT_ESTABLISHED);
    expect_event(server_channel, RDMA_CM_EVENT_ESTABLISHED);
    return server;
  }

  static rdma_cm_event* get_event(rdma_event_channel* events) {
    rdma_cm_event* event = nullptr;
    if (!becomes_readable(events->fd, kTimeoutMs)) throw std::runtime_error("no event came");
    check_ok(rdma_get_cm_event(events, &event));
    return event;
  }

  // Acknowledges the next event, which must be of this type, and returns a copy of it.
  static rdma_cm_event expect_event(rdma_event_channel* events, rdma_cm_event_type type) {
    rdma_cm_event* event = get_event(events);
    const rdma_cm_event copy = *event;
    check_ok(rdma_ack_cm_event(event));
    if (copy.event != type)
      throw std::runtime_error(std::string(rdma_event_str(copy.event)) + " with status " +
                               std::to_string(copy.status) + " came in place of " + rdma_event_str(type));
    return copy;
  }

  template <class Value>
  static int set_option(rdma_cm_id* id, int name, Value value) {
    return errno_if_failed(rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof value));
  }

  static ibv_qp_attr attributes_of(ibv_qp* qp) {
    ibv_qp_attr attr{};
    ibv_qp_init_attr init{};
    check_ok(ibv_query_qp(qp, &attr,
                          IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                              IBV_QP_MIN_RNR_TIMER | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC,
                          &init));
    return attr;
  }

  // Linux sets 655 ms whatever the retry count.
  int rnr_timer_for_unlimited_retries() { return is_soft_roce() ? 0 : 12; }

  static constexpr int kTimeoutMs = 20'000;
  rdma_event_channel* server_channel = non_null(rdma_create_event_channel());
  rdma_event_channel* client_channel = non_null(rdma_create_event_channel());

 private:
  std::vector<rdma_cm_id*> ids_;
};

}  // namespace rdmapmd::test
