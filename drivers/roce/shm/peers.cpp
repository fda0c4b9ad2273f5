#include "roce/shm/peers.h"

#include <sys/epoll.h>
#include <sys/resource.h>

#include "roce/shm/path.h"

namespace rdmapmd::roce {
namespace {

constexpr uint32_t kMaxWatched = 16;
// Whoever finds a peer dead frees its slot, which tells all the others. So each needs to probe only a few.
constexpr transport::Time kProbeInterval = std::chrono::milliseconds(100);
constexpr uint32_t kProbesPerInterval = 32;
// A dead peer's connection stays in our listener's queue, so the queue is emptied after this many removals.
constexpr uint32_t kRemovalsPerCleanUp = 256;

bool add_to_epoll(const FileDescriptor& epoll, const FileDescriptor& socket, GroupId key) {
  epoll_event event{.events = EPOLLIN, .data = {.u32 = key}};
  return epoll_ctl(epoll.get(), EPOLL_CTL_ADD, socket.get(), &event) == 0;
}

// The upper half of RLIMIT_NOFILE is left to the application.
bool can_spare(const FileDescriptor& socket) {
  rlimit limit{};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 && static_cast<rlim_t>(socket.number()) < limit.rlim_cur / 2;
}

}  // namespace

Peers::Peers(const Member& self, transport::Scheduler& scheduler)
    : self_(self), scheduler_(scheduler), epoll_(epoll_create1(EPOLL_CLOEXEC)) {
  if (!epoll_) throw Failure(EMFILE, "there is no descriptor left for a poll group: raise ulimit -n");
  if (!add_to_epoll(epoll_, self.wake_socket().socket(), 0)) throw std::bad_alloc();
}

[[gnu::noinline]] Peer* Peers::add_peer(GroupTable::Owner owner) {
  if (owner.id == 0) return nullptr;
  std::list<std::unique_ptr<Peer>> node(1);
  auto peer = std::make_unique<Peer>(owner, self_, lists);
  const uint32_t slot = slot_of(owner.id);
  const bool has_slot = self_.table.owner_of(slot) == owner;
  if (!peer->has_inbox() || !has_slot) {
    if (!is_alive(*peer)) self_.table.release(owner.id);
    node.front() = std::move(peer);
    gone_.splice(gone_.end(), node);
    return nullptr;
  }
  if (by_slot_[slot]) remove(slot);
  spare_.splice(spare_.end(), node);
  by_slot_[slot] = std::move(peer);
  if (!start_watching(*by_slot_[slot])) remove(slot);
  return by_slot_[slot].get();
}

[[gnu::noinline]] void Peers::add_writer(GroupId id) {
  if (id == 0 || std::ranges::any_of(gone_, [id](const auto& peer) { return peer->id == id; })) return;
  const GroupTable::Owner owner = self_.table.owner_of(slot_of(id));
  try_quietly([&] { add_peer(owner.id == id ? owner : GroupTable::Owner{id, -1}); });
}

// Returns false if the peer has gone. Either way, a peer other than ourselves is counted in `watched_` or
// `unwatched_`.
bool Peers::start_watching(Peer& peer) {
  if (peer.id == self_.id()) return true;
  FileDescriptor socket;
  if (watched_ < kMaxWatched) try_quietly([&] { socket = Directory::make_socket(SOCK_SEQPACKET); });
  if (socket && can_spare(socket) &&
      self_.directory.group_name(peer.description().ipc_namespace, peer.id).connect(socket) &&
      add_to_epoll(epoll_, socket, peer.id)) {
    peer.watch = std::move(socket);
    ++watched_;
    return true;
  }
  ++unwatched_;
  return is_alive(peer);
}

bool Peers::is_alive(const Peer& peer) const {
  return self_.table.owner_of(slot_of(peer.id)).id == peer.id && self_.wake_socket().exists(peer.id);
}

// The QPs that are connected to the peer stop sending, because another process may take its slot.
void Peers::remove(uint32_t slot) {
  Peer& peer = *by_slot_[slot];
  if (peer.id != self_.id()) --(peer.watch ? watched_ : unwatched_);
  peer.watch = {};
  peer.unlink();
  self_.table.release(peer.id);
  for (; !peer.paths.empty(); peer.paths.front().unlink()) ShmPath::of(peer.paths.front()).on_peer_gone();
  scheduler_.retry(peer);
  spare_.front() = std::move(by_slot_[slot]);
  gone_.splice(gone_.end(), spare_, spare_.begin());
  if (++removals_ % kRemovalsPerCleanUp == 0) try_quietly([this] { self_.close_watchers(); });
}

// A hang-up may only mean that the peer has emptied its listener's queue, so the peer is tried again.
bool Peers::read_sockets() {
  std::array<epoll_event, kMaxWatched + 1> events;
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  bool was_woken = false;
  for (const epoll_event& event : std::span(events).first(static_cast<size_t>(std::max(count, 0)))) {
    const GroupId id = event.data.u32;
    Peer* peer = by_slot_[slot_of(id)].get();
    if (id == 0) {
      was_woken = self_.wake_socket().receive(MSG_DONTWAIT);
    } else if (peer != nullptr && peer->id == id && peer->watch) {
      peer->watch = {};
      --watched_;
      if (!start_watching(*peer)) remove(slot_of(id));
      // A dying process's sockets close one by one, so an unwatched peer is probed again soon.
      next_timer_ = {};
    }
  }
  return was_woken;
}

void Peers::run_timer(Time now) {
  if (now < next_timer_) return;
  next_timer_ = now + kProbeInterval;
  uint32_t probes = 0;
  const uint32_t first = next_probe_;
  for (uint32_t step = 0; step < kSlots; ++step) {
    const uint32_t slot = (first + step) % kSlots;
    Peer* peer = by_slot_[slot].get();
    if (peer == nullptr) continue;
    peer->release_idle_ring();
    if (peer->watch || peer->id == self_.id()) continue;
    const bool is_due = probes++ < kProbesPerInterval;
    if (is_due) next_probe_ = slot + 1;
    if (is_due ? !is_alive(*peer) : self_.table.owner_of(slot).id != peer->id) remove(slot);
  }
}

Peers::Time Peers::max_sleep(Time now) const {
  if (any_gone()) return {};
  return unwatched_ != 0 ? transport::time_until(next_timer_, now) : transport::kNever;
}

}  // namespace rdmapmd::roce
