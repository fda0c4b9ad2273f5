#include "roce/shm/directory.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>
#include <fstream>

#include "rdmapmd_config.h"
#include "support/file.h"

namespace rdmapmd::roce {
namespace {

// The version is part of every name, so that libraries with different ring layouts or names never connect.
constexpr int kProtocolVersion = 2;

// `call` is bind or connect.
bool with_name(int (*call)(int, const sockaddr*, socklen_t), const FileDescriptor& socket,
               const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t size = name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address),
              static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + size)) == 0;
}

FileDescriptor make_socket(int type) {
  return FileDescriptor(socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

Result<FileDescriptor> bound_socket(int type, const std::string& name) {
  FileDescriptor socket = make_socket(type);
  if (socket && with_name(bind, socket, name)) return socket;
  const int error = errno;
  return fail(error, "cannot claim {}: {}", name, std::strerror(error));
}

bool is_same_user(const FileDescriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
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

}  // namespace

Directory::Directory(const std::string& device)
    : prefix_(fmt::format("rdmapmd/{}/{}/{}/", kProtocolVersion, outer_uid(), device)) {}

Result<> Directory::check_name(std::string_view key, const std::string& name) {
  if (!name.empty() && name.size() <= kMaxNameLength && name.find('/') == std::string::npos) return {};
  return fail(EINVAL, "devarg {} is {:?}: give 1 to {} characters, and no slash", key, name, kMaxNameLength);
}

// Without the check of the version, processes of two versions would each run as if the other were absent.
// Without that of the user, two users whom nested user namespaces give one id would wait for each other.
// /proc lists abstract names with a leading @.
Result<> Directory::check_peers(const std::string& device) {
  constexpr std::string_view kStart = " @rdmapmd/";
  const std::string own = std::to_string(kProtocolVersion),
                    rest = fmt::format("/{}/{}/", outer_uid(), device);
  std::ifstream sockets("/proc/thread-self/net/unix");
  bool user_is_checked = false;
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
    if (user_is_checked || !name.substr(version.size() + rest.size()).starts_with("slot/")) continue;
    const FileDescriptor socket = make_socket(SOCK_SEQPACKET);
    user_is_checked = socket && with_name(::connect, socket, line.substr(start + 2));
    if (user_is_checked && !is_same_user(socket))
      return fail(EACCES, "another user has a device {:?} under our user id: choose another name", device);
  }
  return {};
}

Result<Directory::Slot> Directory::claim_slot() const {
  const uint32_t first = arc4random_uniform(config::kMaxGroups);
  for (uint32_t i = 0; i < config::kMaxGroups; ++i) {
    auto slot = claim_slot(static_cast<uint16_t>((first + i) % config::kMaxGroups));
    if (slot || slot.error().code != EADDRINUSE) return slot;
  }
  return fail(ENOMEM, "the device has its limit of {} poll groups, over all of its processes",
              config::kMaxGroups);
}

Result<Directory::Slot> Directory::claim_slot(uint16_t number) const {
  auto socket = bound_socket(SOCK_SEQPACKET, fmt::format("{}slot/{}", prefix_, number));
  RDMAPMD_TRY(socket);
  if (listen(socket->get(), SOMAXCONN) != 0) return fail(errno, "cannot listen at slot {}", number);
  return Slot{number, std::move(*socket)};
}

FileDescriptor Directory::connect(uint32_t slot) const {
  FileDescriptor socket = make_socket(SOCK_SEQPACKET);
  const bool connected = socket && with_name(::connect, socket, fmt::format("{}slot/{}", prefix_, slot));
  return connected && is_same_user(socket) ? std::move(socket) : FileDescriptor();
}

bool Directory::is_vacant(uint32_t slot) const {
  const FileDescriptor socket = make_socket(SOCK_SEQPACKET);
  return socket && !with_name(::connect, socket, fmt::format("{}slot/{}", prefix_, slot)) &&
         errno == ECONNREFUSED;
}

FileDescriptor Directory::accept(const FileDescriptor& listener) {
  FileDescriptor socket(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  return socket && is_same_user(socket) ? std::move(socket) : FileDescriptor();
}

Result<FileDescriptor> Directory::claim(const std::string& name) const {
  return bound_socket(SOCK_DGRAM, prefix_ + name);
}

bool Directory::is_claimed(const std::string& name) const {
  return with_name(::connect, make_socket(SOCK_DGRAM), prefix_ + name) || errno != ECONNREFUSED;
}

Result<FileDescriptor> Directory::hold(const std::string& name, uint32_t slot) const {
  return claim(fmt::format("{}/{}", name, slot));
}

Directory::Probe::Probe(const Directory& directory)
    : directory_(directory),
      socket_(checked(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), "make a socket")) {}

bool Directory::Probe::is_held(const std::string& name, uint32_t slot) const {
  return with_name(::connect, socket_, fmt::format("{}{}/{}", directory_.prefix_, name, slot));
}

std::vector<uint8_t> Directory::holders(const std::string& name) const {
  std::vector<uint8_t> found;
  const FileDescriptor probe = make_socket(SOCK_DGRAM);
  for (uint32_t slot = 0; slot < config::kMaxGroups; ++slot)
    if (with_name(::connect, probe, fmt::format("{}{}/{}", prefix_, name, slot)))
      found.push_back(static_cast<uint8_t>(slot));
  return found;
}

}  // namespace rdmapmd::roce
