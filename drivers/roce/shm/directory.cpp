#include "roce/shm/directory.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>

#include "rdmapmd_config.h"

namespace rdmapmd::roce {
namespace {

// Part of every name, so that libraries whose rings differ never meet.
constexpr int kProtocolVersion = 1;

// `call` is bind or connect.
bool with_name(int (*call)(int, const sockaddr*, socklen_t), const Descriptor& socket,
               const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t size = name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address),
              static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + size)) == 0;
}

Descriptor make_socket(int type) {
  return Descriptor(socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

Result<Descriptor> bound_socket(int type, const std::string& name) {
  Descriptor socket = make_socket(type);
  if (socket && with_name(bind, socket, name)) return socket;
  const int error = errno;
  return fail(error, "cannot claim {}: {}", name, std::strerror(error));
}

bool is_same_user(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

}  // namespace

Directory::Directory(const std::string& device)
    : prefix_(fmt::format("rdmapmd/{}/{}/{}/", kProtocolVersion, geteuid(), device)) {}

Result<> Directory::check_name(std::string_view key, const std::string& name) {
  if (!name.empty() && name.size() <= kLongestName && name.find('/') == std::string::npos) return {};
  return fail(EINVAL, "devarg {} is {:?}: give 1 to {} characters, and no slash", key, name, kLongestName);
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

Descriptor Directory::connect(uint32_t slot) const {
  Descriptor socket = make_socket(SOCK_SEQPACKET);
  const bool connected = socket && with_name(::connect, socket, fmt::format("{}slot/{}", prefix_, slot));
  return connected && is_same_user(socket) ? std::move(socket) : Descriptor();
}

Descriptor Directory::accept(const Descriptor& listener) {
  Descriptor socket(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  return socket && is_same_user(socket) ? std::move(socket) : Descriptor();
}

Result<Descriptor> Directory::claim(const std::string& name) const {
  return bound_socket(SOCK_DGRAM, prefix_ + name);
}

bool Directory::is_claimed(const std::string& name) const {
  return with_name(::connect, make_socket(SOCK_DGRAM), prefix_ + name) || errno != ECONNREFUSED;
}

Result<Descriptor> Directory::hold(const std::string& name, uint32_t slot) const {
  return claim(fmt::format("{}/{}", name, slot));
}

bool Directory::is_held(const std::string& name, uint32_t slot) const {
  return with_name(::connect, make_socket(SOCK_DGRAM), fmt::format("{}{}/{}", prefix_, name, slot));
}

std::vector<uint8_t> Directory::holders(const std::string& name) const {
  std::vector<uint8_t> found;
  const Descriptor probe = make_socket(SOCK_DGRAM);
  for (uint32_t slot = 0; slot < config::kMaxGroups; ++slot)
    if (with_name(::connect, probe, fmt::format("{}{}/{}", prefix_, name, slot)))
      found.push_back(static_cast<uint8_t>(slot));
  return found;
}

}  // namespace rdmapmd::roce
