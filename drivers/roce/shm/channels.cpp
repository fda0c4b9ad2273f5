#include "roce/shm/channels.h"

#include <sys/epoll.h>

namespace rdmapmd::roce {

namespace {

using namespace std::chrono_literals;

// How soon a group that never sleeps sees a peer come or go.
constexpr Time kSocketInterval = 1ms;
constexpr Time kFirstSleep = 1ms;

}  // namespace

Channels::Channels(const Directory& directory, Directory::Slot slot, uint64_t ring_capacity)
    : directory_(directory),
      slot_(std::move(slot)),
      capacity_(ring_capacity),
      epoll_(epoll_create1(EPOLL_CLOEXEC)) {
  if (!epoll_) throw Failure(EMFILE, "there is no descriptor left for a poll group: raise ulimit -n");
  if (!watch(slot_.listener.get())) throw std::bad_alloc();
}

bool Channels::watch(int fd) {
  epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
  return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0;
}

void Channels::open(uint32_t slot) {
  std::optional<Outbound>& channel = outbound_[slot] = std::nullopt;
  channel = Outbound::open(directory_.connect(slot), slot_.number, capacity_);
  if (channel && !watch(channel->fd())) channel.reset();
  next_socket_check_ = {};  // the peer may be this very slot
}

void Channels::read_sockets(Time now) {
  next_socket_check_ = now + kSocketInterval;
  std::array<epoll_event, 64> events;
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  bool called = false;
  for (const epoll_event& event : std::span(events).first(static_cast<size_t>(std::max(count, 0)))) {
    const int fd = event.data.fd;
    if (const auto channel = std::ranges::find(inbound_, fd, &Inbound::fd); channel != inbound_.end()) {
      channel->ended = channel->ended || !channel->read_socket();
    } else if (fd == slot_.listener.get()) {
      called = true;
    } else {
      for (std::optional<Outbound>& out : outbound_)
        if (out && out->fd() == fd) out.reset();
    }
  }
  if (called) try_quietly([this] { accept_all(); });
}

void Channels::accept_all() {
  for (;;) {
    Inbound channel(Directory::accept(slot_.listener), capacity_);
    if (channel.fd() < 0) return;
    if (inbound_.size() < 2 * outbound_.size() && watch(channel.fd()) && channel.read_socket())
      inbound_.push_back(std::move(channel));
  }
}

Link::Wait Channels::prepare_wait() {
  if (inherited()) return {-1, transport::kNever};
  next_socket_check_ = {};
  Time timeout = transport::kNever;
  for (Inbound& channel : inbound_) {
    channel.resting_until = {};
    if (channel.has_packets()) return {epoll_.get(), 0ns};
    if (channel.ask_for_wake_up()) timeout = std::min(timeout, channel.has_packets() ? 0ns : kFirstSleep);
  }
  return {epoll_.get(), timeout};
}

}  // namespace rdmapmd::roce
