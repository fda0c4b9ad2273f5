#include "roce/shm/channels.h"

#include <poll.h>
#include <sys/epoll.h>

#include <bitset>
#include <ranges>

#include "support/rollback.h"

namespace rdmapmd::roce {

namespace {

using namespace std::chrono_literals;

// A group that never sleeps checks its sockets this often, to see peers connect and exit.
constexpr Time kSocketInterval = 1ms;
// This bounds the delay of a wake-up that TxChannel::publish() has missed.
constexpr Time kFirstSleep = 1ms;
constexpr size_t kMaxRxChannels = 2 * (config::kMaxGroups + 1);

uint64_t key_of(const RxChannel& channel) { return reinterpret_cast<uintptr_t>(&channel); }

}  // namespace

Channels::Channels(const Directory& directory, Directory::Slot slot, uint64_t ring_capacity,
                   std::function<void(uint32_t)> on_reader_exit)
    : directory_(directory),
      slot_(std::move(slot)),
      capacity_(ring_capacity),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      on_reader_exit_(std::move(on_reader_exit)) {
  if (!epoll_) throw Failure(EMFILE, "there is no descriptor left for a poll group: raise ulimit -n");
  if (!watch(slot_.listener.get(), kListener)) throw std::bad_alloc();
}

bool Channels::watch(int fd, uint64_t key) {
  epoll_event event{.events = EPOLLIN, .data = {.u64 = key}};
  return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0;
}

void Channels::open(uint32_t slot) {
  std::optional<TxChannel>& channel = tx_[slot] = std::nullopt;
  channel = TxChannel::open(directory_.connect(slot), {slot_.number, nonce_}, capacity_);
  if (channel && !watch(channel->fd(), slot)) channel.reset();
  next_socket_check_ = {};  // the peer may be this very slot
}

void Channels::refresh(uint32_t slot) {
  if (inherited()) return;
  close_if_hung_up(slot);
  if (!tx_[slot]) open(slot);
}

void Channels::close_if_hung_up(uint32_t slot) {
  std::optional<TxChannel>& channel = tx_[slot];
  if (!channel) return;
  if (pollfd socket{channel->fd(), POLLIN}; ::poll(&socket, 1, 0) <= 0) return;
  if (on_reader_exit_ && !channel->was_rejected()) on_reader_exit_(slot);
  channel.reset();
}

// All events are handled at once, so that a slot's new owner is never answered on the channel to the old one.
void Channels::read_sockets(Time now) {
  next_socket_check_ = now + kSocketInterval;
  std::array<epoll_event, kMaxRxChannels + kListener + 1> events;
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  bool has_new_peers = false;
  for (const epoll_event& event : std::span(events).first(static_cast<size_t>(std::max(count, 0)))) {
    const uint64_t key = event.data.u64;
    if (key < kListener) {
      close_if_hung_up(static_cast<uint32_t>(key));
    } else if (key == kListener) {
      try_quietly([this] { accept_all(); });
      has_new_peers = true;
    } else if (const auto channel = std::ranges::find(rx_, key, key_of); channel != rx_.end()) {
      has_new_peers |= !channel->slot();
      channel->ended = channel->ended || !channel->read_socket();
    }
  }
  if (has_new_peers) end_superseded();
}

void Channels::accept_all() {
  for (;;) {
    FileDescriptor socket = Directory::accept(slot_.listener);
    if (!socket) return;
    Rollback rejection([&socket] { RxChannel::reject(socket.get()); });
    if (rx_.size() == kMaxRxChannels) continue;
    RxChannel& channel = rx_.emplace_back(std::move(socket), capacity_);
    rejection.cancel();
    if (watch(channel.fd(), key_of(channel)) && channel.read_socket()) continue;
    RxChannel::reject(channel.fd());
    rx_.pop_back();
  }
}

// A slot's owner has one channel to us at a time, so an older one from that slot belongs to a former owner.
// The older one is earlier in the list, so poll() reports its end before it reads the new owner's first
// packet.
void Channels::end_superseded() {
  std::bitset<config::kMaxGroups> seen;
  for (RxChannel& channel : rx_ | std::views::reverse) {
    if (!channel.slot()) channel.ended = channel.ended || !channel.read_socket();
    const std::optional<uint32_t> slot = channel.slot();
    if (!slot) continue;
    channel.ended = channel.ended || seen[*slot];
    seen[*slot] = true;
  }
}

Link::Wait Channels::prepare_wait() {
  if (inherited()) return {-1, transport::kNever};
  next_socket_check_ = {};
  Time timeout = transport::kNever;
  for (RxChannel& channel : rx_) {
    channel.next_poll = {};
    if (channel.has_packets()) return {epoll_.number(), 0ns};
    if (channel.request_wake_up()) timeout = std::min(timeout, channel.has_packets() ? 0ns : kFirstSleep);
  }
  return {epoll_.number(), timeout};
}

}  // namespace rdmapmd::roce
