// A ping-pong of 64 B between two processes that sleep in epoll, as servers do. Prints the microseconds one
// way, and the context switches of all threads for each message. For verbs, run it under rdmapmd-run.
// usage: epoll_bench verbs|tcp
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <atomic>

#include "processes.h"
#include "verbs_end.h"

namespace rdmapmd::bench {
namespace {

struct alignas(64) Message {
  uint64_t number;
  bool last;
};

struct SharedState {
  Barrier barrier{2};
  std::array<uint32_t, 2> addresses{};  // QP numbers, or the port of a listening socket
  std::atomic<long> switches;
  double messages = 0, elapsed = 0;
};

class Epoll {
 public:
  explicit Epoll(int watched) {
    epoll_event event{.events = EPOLLIN};
    checked(epoll_ctl(fd_, EPOLL_CTL_ADD, watched, &event), "watch a descriptor");
  }

  void wait() const {
    epoll_event event{};
    checked(epoll_wait(fd_, &event, 1, -1), "wait in epoll");
  }

 private:
  const int fd_ = checked(epoll_create1(0), "create an epoll set");
};

class VerbsLink : NonMovable {
 public:
  VerbsLink(unsigned rank, SharedState& shared) {
    shared.addresses[rank] = qp_->qp_num;
    shared.barrier.wait();
    end_.connect(qp_, shared.addresses[1 - rank]);
    end_.receive(qp_, &memory_.in, sizeof(Message));
    end_.arm();
  }

  // A send's completion would wake the sender, so this asks for only enough of them to empty the queue.
  void send(const Message& message) {
    memory_.out = message;
    end_.send(qp_, &memory_.out, sizeof message, message.number % (kDepth / 2) == 0 ? IBV_SEND_SIGNALED : 0);
  }

  Message receive() {
    for (bool received = false; !received;) {
      epoll_.wait();
      end_.take_event();
      end_.arm();
      for (auto ready = end_.poll(); !ready.empty(); ready = end_.poll())
        for (const ibv_wc& wc : ready) received |= wc.opcode == IBV_WC_RECV;
    }
    const Message message = memory_.in;
    end_.receive(qp_, &memory_.in, sizeof message);
    return message;
  }

 private:
  static constexpr uint32_t kDepth = 256;

  struct {
    Message in, out;
  } memory_{};
  VerbsEnd end_{&memory_, sizeof memory_, true};
  ibv_qp* const qp_ = end_.create_qp(kDepth);
  const Epoll epoll_{end_.channel_fd()};
};

class TcpLink {
 public:
  TcpLink(unsigned rank, SharedState& shared) : socket_(connect_ranks(rank, shared)) {
    const int on = 1;
    checked(setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "set TCP_NODELAY");
  }

  void send(const Message& message) const { checked(write(socket_, &message, sizeof message), "send"); }

  [[nodiscard]] Message receive() const {
    Message message{};
    epoll_.wait();
    checked(recv(socket_, &message, sizeof message, MSG_WAITALL), "receive");
    return message;
  }

 private:
  static int connect_ranks(unsigned rank, SharedState& shared) {
    const int fd = checked(socket(AF_INET, SOCK_STREAM, 0), "make a socket");
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* const name = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    if (rank == 0) {
      checked(bind(fd, name, size), "bind");
      checked(listen(fd, 1), "listen");
      checked(getsockname(fd, name, &size), "get the port");
      shared.addresses[0] = address.sin_port;
    }
    shared.barrier.wait();
    if (rank == 0) return checked(accept(fd, nullptr, nullptr), "accept");
    address.sin_port = static_cast<in_port_t>(shared.addresses[0]);
    checked(connect(fd, name, size), "connect");
    return fd;
  }

  const int socket_;
  const Epoll epoll_{socket_};
};

long context_switches() {
  rusage usage{};
  checked(getrusage(RUSAGE_SELF, &usage), "count context switches");
  return usage.ru_nvcsw + usage.ru_nivcsw;
}

template <class Link>
void ping_pong(unsigned rank, SharedState& shared) {
  Link link(rank, shared);
  shared.barrier.wait();
  const long switches = context_switches();
  const double start = seconds();
  uint64_t number = 0;
  for (Message message{}; !message.last;) {
    ++number;
    if (rank == 0) link.send({number, seconds() > start + kRunSeconds});
    message = link.receive();
    if (message.number != number) throw Failure(EIO, "message {} is wrong", number);
    if (rank == 1) link.send(message);
  }
  if (rank == 0) {
    shared.elapsed = seconds() - start;
    shared.messages = 2 * static_cast<double>(number);
  }
  shared.switches += context_switches() - switches;
  shared.barrier.wait();
}

}  // namespace
}  // namespace rdmapmd::bench

int main(int argc, char** argv) try {
  using namespace rdmapmd::bench;
  const std::string_view link = argc == 2 ? argv[1] : "";
  if (link != "verbs" && link != "tcp") throw std::invalid_argument("give verbs or tcp");
  auto& shared = share<SharedState>();
  run_processes(
      2, [&](unsigned rank) { (link == "tcp" ? ping_pong<TcpLink> : ping_pong<VerbsLink>)(rank, shared); });
  std::printf("%g %g\n", shared.elapsed * 1e6 / shared.messages,
              static_cast<double>(shared.switches) / shared.messages);
} catch (const std::exception& error) {
  return rdmapmd::bench::report(error);
}
