#pragma once

#include <sys/socket.h>

#include <functional>

#include "cm/messages.h"
#include "support/result.h"

namespace rdmapmd::cm {

struct SocketAddress {
  Address ip{};
  uint16_t port = 0;

  // Of AF_INET or AF_INET6.
  static SocketAddress of(const sockaddr& address);
  [[nodiscard]] sockaddr_storage to_storage() const;
};

uint16_t random_port();
// For port 0 it tries random ones while `claim` says EADDRINUSE.
Result<uint16_t> claim_port(uint16_t port, const std::function<Result<>(uint16_t)>& claim);

IpHeader make_ip_header(const SocketAddress& source, const Address& destination);
// Without the port.
Address read_ip(const IpHeader& header, const Address& field);

}  // namespace rdmapmd::cm
