// IP socket addresses, as the RDMA CM uses them.
#pragma once

#include <sys/socket.h>

#include <functional>

#include "cm/messages.h"
#include "support/result.h"

namespace rdmapmd::cm {

// An IPv4 or IPv6 address with a port. An IPv4 address is kept in its IPv4-mapped form, like a RoCE GID.
struct SocketAddress {
  Address ip{};
  uint16_t port = 0;
  uint32_t scope = 0;  // the interface of a link-local address

  // The family must be AF_INET or AF_INET6.
  static SocketAddress of(const sockaddr& address);
  [[nodiscard]] sockaddr_storage to_storage() const;
};

bool is_link_local(const Address& ip);
// The zero address or a loopback address. Linux's CM treats them alike (cma_any_addr).
bool is_wildcard(const Address& ip);
inline Address wildcard(bool v4) { return v4 ? Address::of(0) : Address{}; }
Address loopback(bool v4);

// A random port of Linux's default ephemeral range.
uint16_t random_port();

// Builds the header that begins the private data of a REQ or SIDR_REQ (Linux: cma_format_hdr).
IpCmHeader make_ip_cm_header(const SocketAddress& source, const Address& destination);

}  // namespace rdmapmd::cm
