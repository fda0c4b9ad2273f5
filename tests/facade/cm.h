// Ids of librdmacm that connect to each other, in one process.
#pragma once

#include <netdb.h>

#include <cstring>
#include <vector>

#include "facade/verbs.h"

namespace rdmapmd::test {

// The errno with which a call of librdmacm failed, or 0.
inline int failure(int result) { return result == 0 ? 0 : errno; }

struct SocketAddress : sockaddr_storage {
  explicit SocketAddress(const std::string& ip, __be16 port = 0) : sockaddr_storage{} {
    const addrinfo numeric{.ai_flags = AI_NUMERICHOST};
    addrinfo* found = nullptr;
    done(getaddrinfo(ip.c_str(), std::to_string(ntohs(port)).c_str(), &numeric, &found));
    std::memcpy(static_cast<sockaddr_storage*>(this), found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
  }
  sockaddr* get() { return reinterpret_cast<sockaddr*>(this); }
};

// The ids that a test leaves are destroyed after it.
class CmIds : public Verbs {
 protected:
  ~CmIds() override {
    while (!ids_.empty()) destroy(ids_.back());
    for (rdma_event_channel* each : {servers, clients}) rdma_destroy_event_channel(each);
  }

  rdma_cm_id* keep(rdma_cm_id* id) { return ids_.emplace_back(id); }
  rdma_cm_id* release(rdma_cm_id* id) {
    std::erase(ids_, id);
    return id;
  }
  void destroy(rdma_cm_id* id) { rdma_destroy_ep(release(id)); }

  rdma_cm_id* make_id(rdma_event_channel* events, rdma_port_space space = RDMA_PS_TCP) {
    rdma_cm_id* id = nullptr;
    done(rdma_create_id(events, &id, nullptr, space));
    return keep(id);
  }

  rdma_cm_id* make_bound(rdma_event_channel* events, rdma_port_space space = RDMA_PS_TCP) {
    rdma_cm_id* id = make_id(events, space);
    done(rdma_bind_addr(id, SocketAddress(own_ip()).get()));
    return id;
  }

  rdma_cm_id* make_listener(rdma_event_channel* events, rdma_port_space space = RDMA_PS_TCP) {
    rdma_cm_id* id = make_bound(events, space);
    done(rdma_listen(id, 0));
    return id;
  }

  // It has a route to the listener.
  rdma_cm_id* make_client(rdma_cm_id* listener) {
    rdma_cm_id* id = make_id(clients, listener->ps);
    resolve(id, SocketAddress(own_ip(), rdma_get_src_port(listener)));
    return id;
  }

  // Other ids must have no events waiting on its channel.
  static void resolve(rdma_cm_id* id, SocketAddress peer) {
    done(rdma_resolve_addr(id, nullptr, peer.get(), kPatienceMs));
    await(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
    done(rdma_resolve_route(id, kPatienceMs));
    await(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
  }

  static rdma_cm_id* with_qp(rdma_cm_id* id) {
    ibv_qp_init_attr init{.cap = {2, 2, 1, 1}, .qp_type = id->qp_type, .sq_sig_all = 1};
    done(rdma_create_qp(id, nullptr, &init));
    return id;
  }

  // Returns the client.
  rdma_cm_id* send_request(rdma_cm_id* listener, rdma_conn_param* terms = nullptr) {
    rdma_cm_id* client = with_qp(make_client(listener));
    done(rdma_connect(client, terms));
    return client;
  }

  rdma_cm_id* take_request(rdma_event_channel* events) {
    return keep(await(events, RDMA_CM_EVENT_CONNECT_REQUEST).id);
  }

  // Accepts the next request to `servers`, which comes from `clients`.
  rdma_cm_id* establish(rdma_conn_param* terms = nullptr) {
    rdma_cm_id* server = with_qp(take_request(servers));
    done(rdma_accept(server, terms));
    await(clients, RDMA_CM_EVENT_ESTABLISHED);
    await(servers, RDMA_CM_EVENT_ESTABLISHED);
    return server;
  }

  static rdma_cm_event* take(rdma_event_channel* events) {
    rdma_cm_event* event = nullptr;
    if (!becomes_readable(events->fd, kPatienceMs)) throw std::runtime_error("no event came");
    done(rdma_get_cm_event(events, &event));
    return event;
  }

  // A copy of the next event, which is acknowledged.
  static rdma_cm_event await(rdma_event_channel* events, rdma_cm_event_type type) {
    rdma_cm_event* event = take(events);
    const rdma_cm_event copy = *event;
    done(rdma_ack_cm_event(event));
    if (copy.event != type)
      throw std::runtime_error(std::string(rdma_event_str(copy.event)) + " with status " +
                               std::to_string(copy.status) + " came in place of " + rdma_event_str(type));
    return copy;
  }

  template <class Value>
  static int set_option(rdma_cm_id* id, int name, Value value) {
    return failure(rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof value));
  }

  static ibv_qp_attr attributes_of(ibv_qp* qp) {
    ibv_qp_attr attr{};
    ibv_qp_init_attr init{};
    done(ibv_query_qp(qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY, &init));
    return attr;
  }

  static constexpr int kPatienceMs = 20'000;
  rdma_event_channel* servers = made(rdma_create_event_channel());
  rdma_event_channel* clients = made(rdma_create_event_channel());

 private:
  std::vector<rdma_cm_id*> ids_;
};

}  // namespace rdmapmd::test
