#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <string>

#include "roce/shm/file_descriptor.h"
#include "roce/shm/segment.h"
#include "support/result.h"

namespace rdmapmd::roce {

// The names by which a device's processes find each other: those of its shared segments, and those of
// abstract Unix sockets. The kernel frees a socket's name when its process dies, so a name shows that its
// owner lives.
class Directory {
 public:
  static constexpr size_t kMaxNameLength = 24;

  // A socket's address. Making one allocates nothing.
  struct Name {
    [[nodiscard]] const sockaddr* address() const { return reinterpret_cast<const sockaddr*>(&un); }
    [[nodiscard]] bool bind(const FileDescriptor& socket) const {
      return ::bind(socket.get(), address(), size) == 0;
    }
    [[nodiscard]] bool connect(const FileDescriptor& socket) const {
      return ::connect(socket.get(), address(), size) == 0;
    }

    sockaddr_un un;
    socklen_t size;
  };

  explicit Directory(const std::string& device);

  // Fails if the value of devarg `key` is not a valid device name.
  static Result<> check_name(std::string_view key, const std::string& name);
  // Fails if the device is in use by a process that this one could not reach: one of another user, in another
  // IPC namespace, or with another version of the shared-memory protocol.
  static Result<> check_peers(const std::string& device);
  // Identifies this thread's IPC namespace. It is 0 without /proc.
  static uint32_t ipc_namespace();

  // Returns a non-blocking socket, or an empty object if there is no descriptor left.
  static FileDescriptor make_socket(int type);
  [[nodiscard]] Name name(std::string_view kind, uint32_t number) const;
  // The name of a poll group's listener, from which check_peers() learns its IPC namespace.
  [[nodiscard]] Name group_name(uint32_t ipc_namespace, uint32_t group) const;

  // Claims a name exclusively, for as long as the returned socket lives.
  [[nodiscard]] static Result<FileDescriptor> claim(const Name& name, int type = SOCK_DGRAM);
  // False only if no datagram socket has the name.
  [[nodiscard]] static bool is_claimed(const Name& name);
  [[nodiscard]] static Result<FileDescriptor> listen(const Name& name);
  // Sockets have no permissions, so each end of a connection checks the other's user id.
  static bool is_same_user(const FileDescriptor& socket);

  // Attaches the device's segment for this purpose, or creates it. Throws Failure.
  [[nodiscard]] std::unique_ptr<Segment> open_segment(std::string_view purpose, size_t size) const;

 private:
  std::string prefix_;
};

}  // namespace rdmapmd::roce
