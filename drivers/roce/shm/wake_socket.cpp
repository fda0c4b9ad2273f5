#include "roce/shm/wake_socket.h"

#include <linux/filter.h>

#include <array>
#include <cstring>

namespace rdmapmd::roce {

Result<WakeSocket> WakeSocket::bind(const Directory& directory, Address address) {
  std::array<sock_filter, 4> code{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                                   BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, be32toh(address.secret), 0, 1),
                                   BPF_STMT(BPF_RET | BPF_K, sizeof address.secret),
                                   BPF_STMT(BPF_RET | BPF_K, 0)}};
  const sock_fprog filter{code.size(), code.data()};
  FileDescriptor socket = Directory::make_socket(SOCK_DGRAM);
  if (socket && setsockopt(socket.get(), SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) == 0 &&
      name_of(directory, address.number).bind(socket))
    return WakeSocket(directory, std::move(socket));
  const int error = errno;
  return fail(error, "cannot make a socket for wake-ups: {}", std::strerror(error));
}

// Datagrams that stopped peers have not read count against our send buffer. So after EAGAIN the send is
// retried on a new socket, which has its own buffer. If that gets EAGAIN too, the peer's queue is full, so it
// is readable already.
WakeSocket::Sent WakeSocket::send(Address to, size_t size) const {
  const Directory::Name name = name_of(*directory_, to.number);
  const auto error_from = [&](const FileDescriptor& from) {
    return sendto(from.get(), &to.secret, size, MSG_DONTWAIT, name.address(), name.size) < 0 ? errno : 0;
  };
  int error = error_from(socket_);
  if (error == EAGAIN && try_quietly([&] { error = error_from(Directory::make_socket(SOCK_DGRAM)); }) != 0)
    return Sent::failed;
  if (error == 0 || error == EAGAIN) return Sent::yes;
  return error == ECONNREFUSED ? Sent::no_socket : Sent::failed;
}

bool WakeSocket::receive(int flags) const {
  uint32_t secret = 0;
  return recv(socket_.get(), &secret, sizeof secret, flags) >= 0;
}

}  // namespace rdmapmd::roce
