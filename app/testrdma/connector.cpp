#include "connector.h"

#include <bit>
#include <chrono>

#include "interrupt.h"

namespace testrdma {

rdmapmd_cm* Connector::make_endpoint() {
  const rdmapmd_cm_init init{.size = sizeof init, .port_space = RDMA_PS_TCP};
  return endpoints_.emplace_back(check(rdmapmd_cm_create(group_, &init))).get();
}

rdmapmd_cm_param Connector::param_for(const uint32_t& index) const {
  if (index >= qps_.size()) throw Failure("the peer asks for QP {}, and there are {}", index, qps_.size());
  return {.size = sizeof(rdmapmd_cm_param),
          .qp = qps_[index],
          .conn = {.private_data = &index, .private_data_len = sizeof index}};
}

uint16_t Connector::listen() {
  rdmapmd_cm* listener = make_endpoint();
  rdma_addr own{};
  check(rdmapmd_cm_listen(listener, static_cast<int>(qps_.size())));
  check(rdmapmd_cm_query(listener, &own));
  return ntohs(own.src_sin6.sin6_port);
}

void Connector::connect(const ibv_gid& peer, uint16_t port) {
  const sockaddr_in6 address{
      .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = std::bit_cast<in6_addr>(peer)};
  for (uint32_t i = 0; i < qps_.size(); ++i) {
    rdmapmd_cm* endpoint = make_endpoint();
    const rdmapmd_cm_param param = param_for(i);
    check(rdmapmd_cm_resolve(endpoint, reinterpret_cast<const sockaddr*>(&address)));
    check(rdmapmd_cm_connect(endpoint, &param));
  }
}

void Connector::finish() {
  const auto limit = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  for (rdmapmd_cm_event event{}; connected_ < qps_.size(); rdmapmd_progress(group_)) {
    if (std::chrono::steady_clock::now() > limit || interrupted())
      throw Failure("only {} of {} QPs connect", connected_, qps_.size());
    if (rdmapmd_poll_cm_events(group_, &event, 1) == 0) continue;
    if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) {
      uint32_t index = 0;
      std::memcpy(&index, event.private_data, sizeof index);
      endpoints_.emplace_back(event.cm);
      const rdmapmd_cm_param param = param_for(index);
      check(rdmapmd_cm_accept(event.cm, &param));
    } else if (event.type == RDMA_CM_EVENT_ESTABLISHED) {
      ++connected_;
    } else {
      throw Failure("a connection fails, with event {} and status {}", static_cast<int>(event.type),
                    event.status);
    }
  }
}

}  // namespace testrdma
