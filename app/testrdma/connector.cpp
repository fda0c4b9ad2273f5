#include "connector.h"

#include <rte_errno.h>

#include <bit>
#include <chrono>

#include "interrupt.h"

namespace testrdma {
namespace {

sockaddr_storage address_of(const in6_addr& ip, bool ipv4, uint16_t port) {
  sockaddr_storage address{};
  if (ipv4)
    reinterpret_cast<sockaddr_in&>(address) = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {ip.s6_addr32[3]}};
  else
    reinterpret_cast<sockaddr_in6&>(address) = {
        .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = ip};
  return address;
}

bool is_ipv4(const ConnectionInfo& info) {
  const auto ip = std::bit_cast<in6_addr>(info.gid);
  return IN6_IS_ADDR_V4MAPPED(&ip);
}

std::string describe(const rdmapmd_cm_event& event) {
  const std::string name = rdmapmd_cm_event_str(event.type);
  if (event.status == 0) return name;
  return name + ", " +
         (event.status > 0 ? rdmapmd_reject_reason_str(event.status) : rte_strerror(-event.status));
}

}  // namespace

rdmapmd_cm* Connector::make_endpoint() {
  const rdmapmd_cm_init init{.size = sizeof init, .port_space = RDMA_PS_TCP};
  return endpoints_.emplace_back(check(rdmapmd_cm_create(group_, &init))).get();
}

rdmapmd_cm_param Connector::param_for(const uint32_t& index) const {
  if (index >= qps_.size()) throw Failure("the peer asks for QP {}, and there are {}", index, qps_.size());
  return {.size = sizeof(rdmapmd_cm_param),
          .qp = qps_[index],
          .conn = {.private_data = &index,
                   .private_data_len = sizeof index,
                   .responder_resources = rd_atomic_,
                   .initiator_depth = rd_atomic_},
          .ack_timeout = ack_timeout_};
}

uint16_t Connector::listen(const ConnectionInfo& own) {
  rdmapmd_cm* listener = make_endpoint();
  const sockaddr_storage any = address_of(in6addr_any, is_ipv4(own), 0);
  rdma_addr bound{};
  check(rdmapmd_cm_bind(listener, reinterpret_cast<const sockaddr*>(&any)));
  check(rdmapmd_cm_listen(listener, static_cast<int>(qps_.size())));
  check(rdmapmd_cm_query(listener, &bound));
  return ntohs(bound.src_sin6.sin6_port);
}

void Connector::connect(const ConnectionInfo& peer) {
  rd_atomic_ = peer.rd_atomic;
  const sockaddr_storage address = address_of(std::bit_cast<in6_addr>(peer.gid), is_ipv4(peer), peer.port);
  const ibv_path_record path{.dgid = std::bit_cast<ibv_gid>(peer.gid),
                             .dlid = htons(peer.lid),
                             .pkey = UINT16_MAX,
                             .mtu = static_cast<uint8_t>(peer.mtu)};
  for (uint32_t i = 0; i < qps_.size(); ++i) {
    rdmapmd_cm* endpoint = make_endpoint();
    const rdmapmd_cm_param param = param_for(i);
    check(rdmapmd_cm_resolve(endpoint, reinterpret_cast<const sockaddr*>(&address)));
    if (peer.lid != 0) check(rdmapmd_cm_set_path(endpoint, &path));
    check(rdmapmd_cm_connect(endpoint, &param));
  }
}

void Connector::accept(const ConnectionInfo& peer) {
  rd_atomic_ = peer.rd_atomic;
  finish();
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
      throw Failure("a connection fails: {}", describe(event));
    }
  }
}

}  // namespace testrdma
