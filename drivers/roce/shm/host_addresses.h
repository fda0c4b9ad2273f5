// The host's IP addresses, all of which are local addresses of the shared-memory device.
#pragma once

#include <ifaddrs.h>

#include "cm/address.h"
#include "roce/shm/file_descriptor.h"
#include "support/file.h"

namespace rdmapmd::roce {

// Returns the index of the interface with this link-local address, or 0. A scope of 0 matches any. Throws
// Failure.
inline uint32_t host_scope_of(const cm::SocketAddress& address) {
  ifaddrs* first = nullptr;
  checked(getifaddrs(&first), "list the host's addresses");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != AF_INET6) continue;
    const auto own = cm::SocketAddress::of(*each->ifa_addr);
    if (own.ip == address.ip && (address.scope == 0 || address.scope == own.scope)) return own.scope;
  }
  return 0;
}

// An address is the host's if a socket can bind to it. Binding a link-local address would need a scope, so
// that kind is looked up among the interfaces' addresses.
inline bool host_has(const wire::Address& ip) {
  if (cm::is_link_local(ip)) return host_scope_of({ip}) != 0;
  const sockaddr_storage address = cm::SocketAddress{ip}.to_storage();
  const FileDescriptor probe(socket(address.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return ip.is_unicast() &&
         bind(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

}  // namespace rdmapmd::roce
