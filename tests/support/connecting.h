// Short forms of the connection manager's calls, for tests. Each throws if a call fails.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <string_view>

#include "support/work.h"

namespace rdmapmd::test {

inline constexpr uint16_t kCmPort = 7471;

// The IPv4 or IPv6 socket address of a GID and a port.
class SocketAddress {
 public:
  explicit SocketAddress(const ibv_gid& gid, uint16_t port = kCmPort) {
    if (IN6_IS_ADDR_V4MAPPED(&gid)) {
      v4 = {.sin_family = AF_INET, .sin_port = htons(port)};
      std::memcpy(&v4.sin_addr, &gid.raw[12], sizeof v4.sin_addr);
    } else {
      v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = std::bit_cast<in6_addr>(gid)};
    }
  }
  operator const sockaddr*() const { return &any; }
  [[nodiscard]] ibv_gid gid_of_ipv6() const {
    return any.sa_family == AF_INET6 ? std::bit_cast<ibv_gid>(v6.sin6_addr) : ibv_gid{};
  }

 private:
  union {
    sockaddr any;
    sockaddr_in v4;
    sockaddr_in6 v6;
  };
};

// The parameters with which tests connect or accept. They point into `private_data`.
inline rdmapmd_cm_param cm_param(rdmapmd_qp* qp, std::string_view private_data = "") {
  return {.size = sizeof(rdmapmd_cm_param),
          .qp = qp,
          .conn = {.private_data = private_data.data(),
                   .private_data_len = static_cast<uint8_t>(private_data.size()),
                   .responder_resources = 2,
                   .initiator_depth = 2,
                   .retry_count = 7,
                   .rnr_retry_count = 7}};
}

inline rdmapmd_cm* listen_on(rdmapmd_cm* cm, const SocketAddress& address, int backlog = 0) {
  check(rdmapmd_cm_bind(cm, address));
  check(rdmapmd_cm_listen(cm, backlog));
  return cm;
}

// The path record that the SA would return for `gid`.
inline ibv_path_record path_to(const ibv_gid& gid) {
  return {.dgid = gid, .dlid = htobe16(lid_of(gid)), .pkey = 0xffff, .mtu = IBV_MTU_4096};
}

// Resolves an address. On InfiniBand it also sets the path record, which other link layers do not take.
inline void resolve(rdmapmd_cm* cm, const SocketAddress& address) {
  check(rdmapmd_cm_resolve(cm, address));
  const ibv_path_record path = path_to(address.gid_of_ipv6());
  if (const int status = rdmapmd_cm_set_path(cm, &path); status != -EOPNOTSUPP) check(status);
}

// Resolves an address and sends the REQ. It does not wait for the reply.
inline rdmapmd_cm* connect_to(rdmapmd_cm* cm, const SocketAddress& address, const rdmapmd_cm_param& param) {
  resolve(cm, address);
  check(rdmapmd_cm_connect(cm, &param));
  return cm;
}

inline void accept(rdmapmd_cm* request, const rdmapmd_cm_param& param) {
  check(rdmapmd_cm_accept(request, &param));
}

// Returns an event's private data as text, without the zeros that pad it.
inline std::string private_data_of(const rdmapmd_cm_event& event) {
  return {event.private_data, std::ranges::find(event.private_data, 0)};
}

}  // namespace rdmapmd::test
