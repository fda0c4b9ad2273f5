// rdma_getaddrinfo. Over RoCE it is getaddrinfo, and no route is needed.
#include <netdb.h>

#include "rdmacm/id.h"

using namespace rdmapmd::rdmacm;

namespace {

struct AddressInfo : rdma_addrinfo {
  void set(bool is_source, const sockaddr* address, socklen_t size) {
    if (address == nullptr || size == 0 || size > sizeof(sockaddr_storage)) return;
    void* place = std::memcpy(is_source ? &source : &destination, address, size);
    (is_source ? ai_src_addr : ai_dst_addr) = static_cast<sockaddr*>(place);
    (is_source ? ai_src_len : ai_dst_len) = size;
    ai_family = address->sa_family;
  }

  sockaddr_storage source, destination;
};

}  // namespace

// A host with both versions of IP is given by its IPv4 address, where a server that names none listens.
RDMAPMD_EXPORT int rdma_getaddrinfo(const char* node, const char* service, const rdma_addrinfo* given,
                                    rdma_addrinfo** result) {
  if (node == nullptr && service == nullptr && given == nullptr) return result_of(EINVAL);
  const rdma_addrinfo hints = given != nullptr ? *given : rdma_addrinfo{};
  const bool passive = (hints.ai_flags & RAI_PASSIVE) != 0;
  const bool datagrams = hints.ai_qp_type == IBV_QPT_UD || hints.ai_port_space == RDMA_PS_UDP ||
                         hints.ai_port_space == RDMA_PS_IPOIB;
  auto info = std::make_unique<AddressInfo>();
  info->ai_flags = hints.ai_flags;
  info->ai_qp_type = hints.ai_qp_type != 0 ? hints.ai_qp_type : datagrams ? IBV_QPT_UD : IBV_QPT_RC;
  info->ai_port_space = hints.ai_port_space != 0 ? hints.ai_port_space
                        : datagrams              ? RDMA_PS_UDP
                                                 : RDMA_PS_TCP;
  info->set(true, hints.ai_src_addr, hints.ai_src_len);
  info->set(false, hints.ai_dst_addr, hints.ai_dst_len);

  if (node != nullptr || service != nullptr) {
    const addrinfo wanted{.ai_flags = (passive ? AI_PASSIVE : 0) |
                                      ((hints.ai_flags & RAI_NUMERICHOST) != 0 ? AI_NUMERICHOST : 0),
                          .ai_family = hints.ai_family,
                          .ai_socktype = datagrams ? SOCK_DGRAM : SOCK_STREAM};
    addrinfo* list = nullptr;
    if (const int error = getaddrinfo(node, service, &wanted, &list); error != 0) return error;
    const addrinfo* chosen = list;
    while (chosen->ai_family != AF_INET && chosen->ai_next != nullptr) chosen = chosen->ai_next;
    if (chosen->ai_family != AF_INET) chosen = list;
    info->set(passive, chosen->ai_addr, chosen->ai_addrlen);
    freeaddrinfo(list);
  }
  *result = info.release();
  return 0;
}

RDMAPMD_EXPORT void rdma_freeaddrinfo(rdma_addrinfo* info) { delete static_cast<AddressInfo*>(info); }
