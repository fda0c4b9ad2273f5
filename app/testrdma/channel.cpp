#include "channel.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <rte_errno.h>
#include <unistd.h>

#include <thread>

#include "interrupt.h"

namespace testrdma {
namespace {

using namespace std::chrono_literals;

constexpr auto kConnectPatience = 10s;
constexpr size_t kLongestLine = 16U << 20;  // the list of 100,000 QPs is half of this

Owned<addrinfo, freeaddrinfo> resolve(const std::string& host, uint16_t port) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found); error != 0)
    throw Failure("cannot find the host {:?} ({}): give a name or an address", host, gai_strerror(error));
  return Owned<addrinfo, freeaddrinfo>(found);
}

template <class Value>
void set_option(int socket, int level, int name, const Value& value) {
  setsockopt(socket, level, name, &value, sizeof value);
}

}  // namespace

Channel::Channel(int socket) : input_(fdopen(socket, "r")) {
  if (!input_) throw Failure("cannot open the control connection: {}", rte_strerror(errno));
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket, SOL_SOCKET, SO_SNDTIMEO, timeval{.tv_sec = kConnectPatience.count()});
  set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, 30'000);
}

Channel Channel::connect(const std::string& host, uint16_t port) {
  const auto addresses = resolve(host, port);
  const auto deadline = std::chrono::steady_clock::now() + kConnectPatience;
  int error = 0;
  do {
    for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
      const int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
      if (fd < 0) continue;
      Channel channel(fd);
      if (::connect(fd, address->ai_addr, address->ai_addrlen) == 0) return channel;
      error = errno;
    }
  } while (sleep_unless_interrupted(100ms) && std::chrono::steady_clock::now() < deadline);
  throw Failure("cannot reach {:?} on TCP port {} ({}): start testrdma --server there", host, port,
                rte_strerror(error));
}

std::optional<Channel> Channel::accept(const std::string& address, uint16_t port) {
  const auto own = resolve(address, port);
  const int fd = socket(own->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const Channel listener(fd);
  set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  if (bind(fd, own->ai_addr, own->ai_addrlen) != 0 || listen(fd, 1) != 0)
    throw Failure("cannot listen on {:?}, TCP port {} ({}): change --listen or --tcp-port", address, port,
                  rte_strerror(errno));
  for (pollfd waiting{.fd = fd, .events = POLLIN}; !interrupted();)
    if (poll(&waiting, 1, 100) == 1) return Channel(accept4(fd, nullptr, nullptr, SOCK_CLOEXEC));
  return std::nullopt;
}

Json Channel::ask(const Json& request) {
  write(request);
  const std::optional<Json> reply = read();
  if (!reply) throw Failure("the server has gone: see what it printed");
  if (reply->contains("failure")) throw Failure("server: {}", reply->at("failure").get<std::string>());
  return *reply;
}

void Channel::serve(const Ask& end) {
  while (const std::optional<Json> request = read()) {
    Json reply;
    try {
      reply = end(*request);
    } catch (const std::exception& error) {
      reply = {{"failure", error.what()}};
    }
    write(reply);
  }
}

void Channel::hang_up() { shutdown(fileno(input_.get()), SHUT_RDWR); }

// A failure shows in the read that follows.
void Channel::write(const Json& value) {
  const std::string line = value.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
  if (send(fileno(input_.get()), line.data(), line.size(), MSG_NOSIGNAL) != std::ssize(line)) hang_up();
}

std::optional<Json> Channel::read() {
  std::string line;
  for (int byte = 0; (byte = getc(input_.get())) != '\n' && line.size() < kLongestLine;
       line += static_cast<char>(byte))
    if (byte == EOF) return std::nullopt;
  Json value = Json::parse(line, nullptr, false);
  if (value.is_discarded())
    throw Failure("the other end of the control connection is not testrdma: check --tcp-port");
  return value;
}

}  // namespace testrdma
