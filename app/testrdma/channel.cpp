#include "channel.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <rte_errno.h>
#include <unistd.h>

#include <condition_variable>

#include "interrupt.h"

namespace testrdma {
namespace {

using namespace std::chrono_literals;

constexpr auto kTimeoutAfterSignal = 1s;
constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;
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

int pending_error(int socket) {
  int error = 0;
  socklen_t size = sizeof error;
  return getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? error : errno;
}

std::string timeout_message(std::string_view peer) {
  return fmt::format("the {} does not answer: it is stopped or cut off, or needs more --patience", peer);
}

}  // namespace

Channel::Channel(int socket, std::string_view peer, std::chrono::seconds patience)
    : socket_(fdopen(socket, "r")), peer_(peer), timeout_(patience) {
  if (!socket_) throw Failure("cannot open the control connection: {}", rte_strerror(errno));
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
}

std::unique_ptr<Channel> Channel::connect(const Options& options) {
  const auto addresses = resolve(options.client, options.tcp_port);
  const std::chrono::seconds patience(options.patience);
  const auto deadline = std::chrono::steady_clock::now() + patience;
  int error = 0;
  do {
    for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
      const int fd = ::socket(address->ai_family, SOCK_STREAM | kSocketFlags, 0);
      error = errno;
      if (fd < 0) continue;
      auto channel = std::make_unique<Channel>(fd, "server", patience);
      error = ::connect(fd, address->ai_addr, address->ai_addrlen) == 0 ? 0 : errno;
      if (error == EINPROGRESS) error = channel->wait_for(POLLOUT) ? pending_error(fd) : ETIMEDOUT;
      if (error != 0) continue;
      channel->start_heartbeat();
      return channel;
    }
  } while (sleep_unless_interrupted(kWaitStep) && std::chrono::steady_clock::now() < deadline);
  throw Failure("cannot reach {:?} on TCP port {} ({}): start testrdma --server there", options.client,
                options.tcp_port, rte_strerror(error));
}

std::unique_ptr<Channel> Channel::accept(const Options& options) {
  const auto own = resolve(options.listen, options.tcp_port);
  const int fd = ::socket(own->ai_family, SOCK_STREAM | kSocketFlags, 0);
  const Channel listener(fd, "client", {});
  set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  if (bind(fd, own->ai_addr, own->ai_addrlen) != 0 || listen(fd, 1) != 0)
    throw Failure("cannot listen on {:?}, TCP port {} ({}): change --listen or --tcp-port", options.listen,
                  options.tcp_port, rte_strerror(errno));
  fmt::print(stderr, "Waiting for a client on TCP port {}\n", options.tcp_port);
  for (pollfd waiting{.fd = fd, .events = POLLIN}; !interrupted();) {
    if (poll(&waiting, 1, kWaitStep.count()) != 1) continue;
    auto channel = std::make_unique<Channel>(accept4(fd, nullptr, nullptr, kSocketFlags), "client",
                                             std::chrono::seconds(options.patience));
    channel->start_heartbeat();
    return channel;
  }
  return nullptr;
}

void Channel::start_heartbeat() {
  heartbeat_ = std::jthread([this](const std::stop_token& stop) {
    std::condition_variable_any stopped;
    for (std::unique_lock lock(writing_);
         !stopped.wait_for(lock, stop, 2 * kWaitStep, [&] { return stop.stop_requested(); });)
      send(socket(), " ", 1, MSG_NOSIGNAL);
  });
}

Json Channel::ask(const Json& request) {
  write(request);
  Json reply = read();
  if (reply.contains("failure")) throw Failure("server: {}", reply.at("failure").get<std::string>());
  return reply;
}

void Channel::leave(const std::string& failure) { ask({{"do", "leave"}, {"error", failure}}); }

void Channel::serve(const Rpc& end) {
  for (;;) {
    const Json request = read();
    if (request.contains("do") && request.at("do") == "leave") {
      write(Json::object());
      if (const std::string error = request.value("error", ""); !error.empty())
        throw Failure("the client failed: {}", error);
      return;
    }
    Json reply;
    try {
      reply = end(request);
    } catch (const std::exception& error) {
      reply = {{"failure", error.what()}};
    }
    write(reply);
  }
}

void Channel::shut_down() { shutdown(socket(), SHUT_RDWR); }

// Closes the connection for good, because a late reply would be mistaken for that of the next request.
void Channel::give_up(const std::string& cause) {
  shut_down();
  if (lost_.empty()) lost_ = cause;
  throw Failure("{}", lost_);
}

// The timeout counts poll() calls and not clock time, so that a pause of this process is not blamed on the
// peer.
bool Channel::wait_for(short events) const {
  pollfd waiting{.fd = socket(), .events = events};
  for (auto waited = 0ms; waited < (interrupted() ? kTimeoutAfterSignal : timeout_); waited += kWaitStep)
    if (poll(&waiting, 1, kWaitStep.count()) == 1) return true;
  return false;
}

// A failed send is reported by the read that follows.
void Channel::write(const Json& value) {
  const std::string line = value.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
  const std::scoped_lock lock(writing_);
  for (std::string_view rest = line; !rest.empty();) {
    if (!wait_for(POLLOUT)) give_up(timeout_message(peer_));
    const ssize_t sent = send(socket(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) return shut_down();
    rest.remove_prefix(static_cast<size_t>(std::max<ssize_t>(sent, 0)));
  }
}

Json Channel::read() {
  size_t end = input_.find('\n');
  while (end == input_.npos && input_.size() < kLongestLine) {
    if (!lost_.empty() || !wait_for(POLLIN)) give_up(timeout_message(peer_));
    std::array<char, 4096> bytes{};
    const ssize_t size = recv(socket(), bytes.data(), bytes.size(), 0);
    if (size < 0 && errno == EAGAIN) continue;
    if (size <= 0) give_up(fmt::format("the {} has gone: see what it printed", peer_));
    input_.erase(0, input_.find_first_not_of(' '));
    const size_t searched = input_.size();
    end = input_.append(bytes.data(), static_cast<size_t>(size)).find('\n', searched);
  }
  Json value = Json::parse(input_.substr(0, end), nullptr, false);
  if (end == input_.npos || !value.is_structured())
    give_up("the other end of the control connection is not testrdma: check --tcp-port");
  input_.erase(0, end + 1);
  return value;
}

}  // namespace testrdma
