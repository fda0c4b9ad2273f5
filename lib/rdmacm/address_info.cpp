// rdma_getaddrinfo. Over RoCE it is getaddrinfo, and no route is needed.
#include <netdb.h>

#include "rdmacm/id.h"

using namespace rdmapmd::rdmacm;

namespace {

// From malloc(), as in librdmacm, since programs replace an rdma_addrinfo's addresses with their own.
bool copy_address(const sockaddr* address, socklen_t size, sockaddr*& place, socklen_t& place_size) {
  if (address == nullptr || size == 0) return true;
  place = static_cast<sockaddr*>(malloc(size));
  if (place == nullptr) return false;
  std::memcpy(place, address, size);
  place_size = size;
  return true;
}

// getaddrinfo refuses a QP type and a port space that do not go together.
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

// A host with both versions of IP is given by its IPv4 address, where a server that names none listens.
int look_up(const char* node, const char* service, const addrinfo& wanted, rdma_addrinfo& info) {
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
  return copied ? 0 : result_of(ENOMEM);
}

}  // namespace

RDMAPMD_EXPORT int rdma_getaddrinfo(const char* node, const char* service, const rdma_addrinfo* given,
                                    rdma_addrinfo** result) {
  const bool named = node != nullptr || service != nullptr;
  if ((!named && given == nullptr) || result == nullptr) return result_of(EINVAL);
  const rdma_addrinfo hints = given != nullptr ? *given : rdma_addrinfo{};
  const addrinfo wanted = socket_hints(hints);
  const bool datagrams = wanted.ai_socktype == SOCK_DGRAM;
  std::unique_ptr<rdma_addrinfo, decltype(&rdma_freeaddrinfo)> info(
      static_cast<rdma_addrinfo*>(malloc(sizeof(rdma_addrinfo))), rdma_freeaddrinfo);
  if (!info) return result_of(ENOMEM);
  *info = {.ai_flags = hints.ai_flags,
           .ai_family = hints.ai_family,
           .ai_qp_type = hints.ai_qp_type != 0 ? hints.ai_qp_type
                         : datagrams           ? IBV_QPT_UD
                                               : IBV_QPT_RC,
           .ai_port_space = hints.ai_port_space != 0 ? hints.ai_port_space
                            : datagrams              ? RDMA_PS_UDP
                                                     : RDMA_PS_TCP};

  if (const int error = named ? look_up(node, service, wanted, *info) : 0; error != 0) return error;
  if ((!named && !copy_address(hints.ai_dst_addr, hints.ai_dst_len, info->ai_dst_addr, info->ai_dst_len)) ||
      (info->ai_src_len == 0 &&
       !copy_address(hints.ai_src_addr, hints.ai_src_len, info->ai_src_addr, info->ai_src_len)))
    return result_of(ENOMEM);
  for (const sockaddr* address : {info->ai_dst_addr, info->ai_src_addr})
    if (info->ai_family == AF_UNSPEC && address != nullptr) info->ai_family = address->sa_family;
  *result = info.release();
  return 0;
}

RDMAPMD_EXPORT void rdma_freeaddrinfo(rdma_addrinfo* info) {
  while (info != nullptr) {
    for (void* part :
         std::initializer_list<void*>{info->ai_src_addr, info->ai_dst_addr, info->ai_src_canonname,
                                      info->ai_dst_canonname, info->ai_route, info->ai_connect})
      free(part);
    free(std::exchange(info, info->ai_next));
  }
}
