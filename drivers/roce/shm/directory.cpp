#include "roce/shm/directory.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <fstream>

#include "support/file.h"

namespace rdmapmd::roce {
namespace {

// The version is part of every name, so that libraries with different layouts or names never connect.
constexpr int kProtocolVersion = 3;

template <class... Args>
Directory::Name abstract_name(fmt::format_string<Args...> format, Args&&... args) {
  Directory::Name name{.un = {.sun_family = AF_UNIX}};
  const char* end =
      fmt::format_to_n(&name.un.sun_path[1], sizeof name.un.sun_path - 1, format, std::forward<Args>(args)...)
          .out;
  name.size = static_cast<socklen_t>(end - reinterpret_cast<const char*>(&name.un));
  return name;
}

// This process's user id outside its user namespace. A container changes the id inside, but its processes are
// still the same user to the kernel, and may share the host's network namespace.
uint64_t outer_uid() {
  const uint64_t own = geteuid();
  std::ifstream map("/proc/self/uid_map");
  for (uint64_t inside = 0, outside = 0, count = 0; map >> inside >> outside >> count;)
    if (own - inside < count) return outside + own - inside;
  return own;
}

// Linux has had SO_NETNS_COOKIE since 5.14. Unlike the inode, it needs no /proc.
uint64_t network_namespace() {
  const File probe(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), "make a socket");
  uint64_t cookie = 0;
  if (socklen_t size = sizeof cookie; getsockopt(probe, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &size) == 0)
    return cookie;
  struct stat status{};
  checked(stat("/proc/thread-self/ns/net", &status), "find the network namespace in /proc");
  return status.st_ino;
}

}  // namespace

Directory::Directory(const std::string& device)
    : prefix_(fmt::format("rdmapmd/{}/{}/{}/", kProtocolVersion, outer_uid(), device)) {}

Result<> Directory::check_name(std::string_view key, const std::string& name) {
  if (!name.empty() && name.size() <= kMaxNameLength && name.find('/') == std::string::npos) return {};
  return fail(EINVAL, "devarg {} is {:?}: give 1 to {} characters, and no slash", key, name, kMaxNameLength);
}

uint32_t Directory::ipc_namespace() {
  struct stat status{};
  return stat("/proc/thread-self/ns/ipc", &status) == 0 ? static_cast<uint32_t>(status.st_ino) : 0;
}

// Without these checks, two processes that cannot reach each other would each run as if alone on the device.
// Two users can have one id in nested user namespaces. /proc lists abstract names with a leading @.
Result<> Directory::check_peers(const std::string& device) {
  constexpr std::string_view kStart = " @rdmapmd/";
  const std::string own = std::to_string(kProtocolVersion),
                    rest = fmt::format("/{}/{}/", outer_uid(), device);
  std::ifstream sockets("/proc/thread-self/net/unix");
  sockets.exceptions(std::ios::badbit);  // or a failed allocation would look like the end of the file
  bool group_is_checked = false;
  for (std::string line; std::getline(sockets, line);) {
    const size_t start = line.find(kStart);
    if (start == std::string::npos) continue;
    const std::string_view name = std::string_view(line).substr(start + kStart.size());
    const std::string_view version = name.substr(0, name.find('/'));
    if (!name.substr(version.size()).starts_with(rest)) continue;
    if (version != own)
      return fail(EPROTO,
                  "a process uses {:?} with version {} of the shared-memory protocol, and this library has "
                  "version {}: end that process, or choose another name",
                  device, version, own);
    const std::string_view local = name.substr(version.size() + rest.size());
    if (group_is_checked || !local.starts_with("group/")) continue;
    const FileDescriptor socket = make_socket(SOCK_SEQPACKET);
    group_is_checked = socket && abstract_name("{}", line.substr(start + 2)).connect(socket);
    if (group_is_checked && !is_same_user(socket))
      return fail(EACCES, "another user has a device {:?} under our user id: choose another name", device);
    if (group_is_checked && !local.starts_with("group/0/") &&
        !local.starts_with(fmt::format("group/{}/", ipc_namespace())))
      return fail(EXDEV,
                  "a process in another IPC namespace has the device {:?}: share that namespace, as with "
                  "--ipc=host for a container, or choose another name",
                  device);
  }
  return {};
}

FileDescriptor Directory::make_socket(int type) {
  return FileDescriptor(socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

Directory::Name Directory::name(std::string_view kind, uint32_t number) const {
  return abstract_name("{}{}/{}", prefix_, kind, number);
}

Directory::Name Directory::group_name(uint32_t ipc_namespace, uint32_t group) const {
  return abstract_name("{}group/{}/{}", prefix_, ipc_namespace, group);
}

Result<FileDescriptor> Directory::claim(const Name& name, int type) {
  FileDescriptor socket = make_socket(type);
  if (socket && name.bind(socket)) return socket;
  const int error = errno;
  return fail(error, "cannot claim {:.107}: {}", &name.un.sun_path[1], std::strerror(error));
}

bool Directory::is_claimed(const Name& name) {
  const FileDescriptor probe = make_socket(SOCK_DGRAM);
  return !probe || name.connect(probe) || errno != ECONNREFUSED;
}

Result<FileDescriptor> Directory::listen(const Name& name) {
  auto socket = claim(name, SOCK_SEQPACKET);
  if (socket && ::listen(socket->get(), SOMAXCONN) != 0) return fail(errno, "cannot listen at a Unix socket");
  return socket;
}

bool Directory::is_same_user(const FileDescriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

// Socket names belong to a network namespace, so the segments must too.
std::unique_ptr<Segment> Directory::open_segment(std::string_view purpose, size_t size) const {
  return Segment::open(fmt::format("{}{}/{}", prefix_, purpose, network_namespace()), size);
}

}  // namespace rdmapmd::roce
