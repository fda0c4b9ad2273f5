#include "roce/shm/peer.h"

#include "roce/shm/path.h"

namespace rdmapmd::roce {

Peer::Peer(GroupTable::Owner owner, const Member& self, PeerLists& lists)
    : id(owner.id), lists_(lists), self_(self), segment_(Segment::attach(owner.inbox, sizeof(Inbox))) {
  open = false;
  if (segment_) description_ = segment_->as<Inbox>().description;
  if (description_.id != id) segment_.reset();
  if (!segment_) return;
  inbox_ = &segment_->as<Inbox>();
  writer_.emplace(*inbox_, description_.cookie, self.id());
}

Peer::~Peer() {
  if (has_blocked_bit_ && !self_.inherited()) set_blocked_bit(false);
}

// The longer a peer has not read, the less often it is checked, so that a stopped one costs no CPU time.
Peer::Time Peer::next_check(Time since, Time now) {
  return now + std::clamp<Time>((now - since) / 8, kMinInterval, std::chrono::milliseconds(10));
}

[[gnu::noinline]] bool Peer::try_open(Time now) {
  if (writer_->acquire()) {
    join_batch();
    blocked_since_ = transport::kNever;
    if (has_blocked_bit_) set_blocked_bit(false);
    return open = true;
  }
  if (const uint64_t mark = writer_->progress_mark();
      std::exchange(blocked_mark_, mark) != mark || blocked_since_ == transport::kNever)
    blocked_since_ = now;
  if (!has_blocked_bit_) set_blocked_bit(true);
  retry_at_ = std::min(retry_at_, next_check(blocked_since_, now));
  lists_.waiting.push_back(*this);
  wake(true, now);
  return false;
}

// The bit tells the peer that we are waiting for room in its rings, so that it does not take our late ACKs
// for a failed connection.
void Peer::set_blocked_bit(bool blocked) {
  has_blocked_bit_ = blocked;
  std::atomic<uint64_t>& word = inbox_->blocked_writers[slot_of(self_.id()) / 64];
  const uint64_t bit = uint64_t{1} << slot_of(self_.id()) % 64;
  if (blocked)
    word |= bit;
  else
    word &= ~bit;
}

bool Peer::is_paused(uint64_t& mark) const {
  const uint64_t read = writer_->read(), written = writer_->written();
  const bool stalled = read < written && read <= mark;
  mark = stalled ? std::min(mark, written) : written;
  const bool waits_for_us = (self_.inbox().blocked_writers[slot_of(id) / 64] >> slot_of(id) % 64 & 1) != 0;
  return stalled || waits_for_us || (blocked_since_ != transport::kNever && !writer_->may_acquire());
}

[[gnu::noinline]] void Peer::send_wake_up(Inbox::Sleep sleep, Time now) {
  owes_wake_up_ = self_.wake_socket().wake({id, description_.wake_secret()}) == WakeSocket::Sent::failed;
  policy.after_system_call(std::chrono::steady_clock::now().time_since_epoch());
  if (!owes_wake_up_) {
    inbox_->sleep.compare_exchange_strong(sleep, {});
    return;
  }
  retry_at_ = std::min<Time>(retry_at_, now + std::chrono::milliseconds(1));
  lists_.waiting.push_back(*this);
}

DeviceArea* Peer::device_area() {
  if (!device_segment_)
    device_segment_ = Segment::attach(description_.device_segment, DeviceArea::segment_size());
  return device_segment_ ? &device_segment_->as<DeviceArea>() : nullptr;
}

// The channel's state is read first. So if the peer has meanwhile read the packets and taken their event, the
// exchange fails, and the channel does not become readable without an event.
void Peer::signal_channel(uint32_t cq, bool solicited) {
  const std::atomic<Inbox::Arming>& arming = inbox_->armings[cq % inbox_->armings.size()];
  const auto fires = [solicited](Inbox::Arming seen) {
    return seen.for_any != 0 || (solicited && seen.for_solicited != 0);
  };
  const Inbox::Arming first = arming;
  DeviceArea* area = nullptr;
  if (!fires(first) || try_quietly([&] { area = device_area(); }) != 0 || area == nullptr) return;
  ChannelState& channel = area->channels[first.channel % area->channels.size()];
  ChannelState::Signal idle = channel.signal;
  if (idle.phase == ChannelState::idle && fires(arming) && writer_->has_unread() &&
      channel.signal.compare_exchange_strong(idle, {idle.serial, ChannelState::signalled_by_peer}))
    std::ignore = self_.wake_socket().wake({channel.socket, description_.wake_secret()});
}

void Peer::try_to_reach(KeyCache& keys) {
  if (tried_to_reach_) return;
  if (DeviceArea* area = RemoteMemory::is_reachable(description_) ? device_area() : nullptr)
    memory_.emplace(description_, self_.id(), *area, keys);
  tried_to_reach_ = true;
}

void Peer::check(transport::Scheduler& scheduler, Counters<LinkStat>& stats, Time now) {
  if (retry_at_ <= now || (retry_at_ != transport::kNever && !owes_wake_up_ && writer_->may_acquire())) {
    retry_at_ = transport::kNever;
    if (writer_->may_acquire()) blocked_since_ = transport::kNever;
    if (has_blocked_bit_ && waiting.empty()) set_blocked_bit(false);
    // The scheduler may run the waiting QPs without any of them calling try_open(), so one more check is
    // scheduled.
    if (!waiting.empty()) retry_at_ = next_check(std::min(blocked_since_, now), now);
    scheduler.retry(*this);
    if (std::exchange(owes_wake_up_, false)) wake(true, now);
  }
  if (recall_at_ <= now) {
    const uint64_t read = writer_->read();
    const bool has_moved = std::exchange(recall_mark_, read) != read;
    if (has_moved) waiting_since_ = now;
    const bool is_over = read == writer_->written() || (!has_moved && recall(stats, now));
    recall_at_ = is_over ? transport::kNever : next_check(waiting_since_, now);
  }
  if (deadline() == transport::kNever) unlink();
}

// Takes back the packets of RDMA writes and reads that the peer has not read, so that direct transfers can
// replace them. Returns false if it should be tried again.
bool Peer::recall(Counters<LinkStat>& stats, Time now) {
  if (memory() == nullptr) return true;
  std::vector<ShmPath*> stuck;
  auto recalled = RingWriter::Recalled::nothing;
  const int error = try_quietly([&] {
    std::vector<uint32_t> peer_qps;
    paths.for_each([&](Path& path) {
      if (!path.qp.oldest_unacked_is_one_sided(now)) return;
      stuck.push_back(&ShmPath::of(path));
      peer_qps.push_back(ShmPath::of(path).peer_qp);
    });
    std::ranges::sort(peer_qps);
    if (!stuck.empty()) recalled = writer_->recall(peer_qps);
  });
  if (recalled == RingWriter::Recalled::nothing) return error == 0 && stuck.empty();
  for (const ShmPath* each : stuck) each->path.qp.on_recalled(recalled == RingWriter::Recalled::surely);
  stats.add(LinkStat::tx_recalls, stuck.size());
  inbox_->is_polling.store(0, std::memory_order_relaxed);
  policy.on_recall(now);
  return true;
}

}  // namespace rdmapmd::roce
