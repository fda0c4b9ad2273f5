// rdma_getaddrinfo. On RoCE it only needs getaddrinfo(), and returns no routing data.
#include <netdb.h>

#include "rdmacm/id.h"

using namespace rdmapmd::rdmacm;

namespace {

// The copy comes from malloc(), as in librdmacm, since programs replace an rdma_addrinfo's addresses with
// their own.
bool copy_address(const sockaddr* address, socklen_t size, sockaddr*& copy, socklen_t& copy_size) {
  if (address == nullptr || size == 0) return true;
  copy = static_cast<sockaddr*>(malloc(size));
  if (copy == nullptr) return false;
  std::memcpy(copy, address, size);
  copy_size = size;
  return true;
}

// Maps the QP type to a socket type and the port space to a protocol, so that getaddrinfo() rejects a pair
// that does not match.
addrinfo socket_hints(const rdma_addrinfo& hints) {
  const bool udp = hints.ai_port_space == RDMA_PS_UDP || hints.ai_port_space == RDMA_PS_IPOIB;
  return {.ai_flags = ((hints.ai_flags & RAI_PASSIVE) != 0 ? AI_PASSIVE : 0) |
                      ((hints.ai_flags & RAI_NUMERICHOST) != 0 ? AI_NUMERICHOST : 0),
          .ai_family = hints.ai_family,
          .ai_socktype =
              hints.ai_qp_type == IBV_QPT_UD || (hints.ai_qp_type == 0 && udp) ? SOCK_DGRAM : SOCK_STREAM,
          .ai_protocol = udp                                  ? IPPROTO_UDP
                         : hints.ai_port_space == RDMA_PS_TCP ? IPPROTO_TCP
                                                              : 0};
}

// If the host has both IPv4 and IPv6 addresses, IPv4 is chosen, since a server that binds to no address
// listens there.
int resolve_name(const char* node, const char* service, const addrinfo& wanted, rdma_addrinfo& info) {
  addrinfo* list = nullptr;
  if (const int error = getaddrinfo(node, service, &wanted, &list); error != 0) return error;
  const addrinfo* chosen = list;
  while (chosen->ai_family != AF_INET && chosen->ai_next != nullptr) chosen = chosen->ai_next;
  if (chosen->ai_family != AF_INET) chosen = list;
  info.ai_family = chosen->ai_family;
  const bool copied =
      (wanted.ai_flags & AI_PASSIVE) != 0
          ? copy_address(chosen->ai_addr, chosen->ai_addrlen, info.ai_src_addr, info.ai_src_len)
          : copy_address(chosen->ai_addr, chosen->ai_addrlen, info.ai_dst_addr, info.ai_dst_len);
  freeaddrinfo(list);
  return copied ? 0 : to_cm_result(ENOMEM);
}

}  // namespace

RDMAPMD_EXPORT int rdma_getaddrinfo(const char* node, const char* service, const rdma_addrinfo* user_hints,
                                    rdma_addrinfo** result) {
  const bool named = node != nullptr || service != nullptr;
  if ((!named && user_hints == nullptr) || result == nullptr) return to_cm_result(EINVAL);
  const rdma_addrinfo hints = user_hints != nullptr ? *user_hints : rdma_addrinfo{};
  const addrinfo wanted = socket_hints(hints);
  const bool datagrams = wanted.ai_socktype == SOCK_DGRAM;
  std::unique_ptr<rdma_addrinfo, decltype(&rdma_freeaddrinfo)> info(
      static_cast<rdma_addrinfo*>(malloc(sizeof(rdma_addrinfo))), rdma_freeaddrinfo);
  if (!info) return to_cm_result(ENOMEM);
  *info = {.ai_flags = hints.ai_flags,
           .ai_family = hints.ai_family,
           .ai_qp_type = hints.ai_qp_type != 0 ? hints.ai_qp_type
                         : datagrams           ? IBV_QPT_UD
                                               : IBV_QPT_RC,
           .ai_port_space = hints.ai_port_space != 0 ? hints.ai_port_space
                            : datagrams              ? RDMA_PS_UDP
                                                     : RDMA_PS_TCP};

  if (const int error = named ? resolve_name(node, service, wanted, *info) : 0; error != 0) return error;
  if ((!named && !copy_address(hints.ai_dst_addr, hints.ai_dst_len, info->ai_dst_addr, info->ai_dst_len)) ||
      (info->ai_src_len == 0 &&
       !copy_address(hints.ai_src_addr, hints.ai_src_len, info->ai_src_addr, info->ai_src_len)))
    return to_cm_result(ENOMEM);
  for (const sockaddr* address : {info->ai_dst_addr, info->ai_src_addr})
    if (info->ai_family == AF_UNSPEC && address != nullptr) info->ai_family = address->sa_family;
  *result = info.release();
  return 0;
}

RDMAPMD_EXPORT void rdma_freeaddrinfo(rdma_addrinfo* info) {
  while (info != nullptr) {
    for (void* member :
         std::initializer_list<void*>{info->ai_src_addr, info->ai_dst_addr, info->ai_src_canonname,
                                      info->ai_dst_canonname, info->ai_route, info->ai_connect})
      free(member);
    free(std::exchange(info, info->ai_next));
  }
}
