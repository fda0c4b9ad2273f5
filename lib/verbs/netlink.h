// NETLINK_RDMA, through which `rdma link` and `rdma dev` ask the kernel for its devices. The program gets a
// NETLINK_USERSOCK socket instead, on which every call works but a send to the kernel. We answer those.
#pragma once

#include <sys/uio.h>

#include <span>

namespace rdmapmd::verbs {

// Makes the socket that stands in for one of NETLINK_RDMA.
int open_rdma_netlink(int type);

// Takes over a send that has failed with ECONNREFUSED, and returns its result. If `fd` is one of our sockets,
// the replies to the requests in `parts` are queued on it.
ssize_t answer_rdma_netlink(int fd, std::span<const iovec> parts);

}  // namespace rdmapmd::verbs
