#include "roce/port/rx_interrupts.h"

#include <sys/epoll.h>

#include "support/file.h"

namespace rdmapmd::roce {
namespace {

// The interrupt descriptors are never read, since each kind of PMD needs a different read. So they are
// edge-triggered.
constexpr uint32_t kEdge = EPOLLIN | EPOLLET;

}  // namespace

RxInterrupts::RxInterrupts(const Port& port, const Handover& handover, uint16_t slot, bool is_lead)
    : port_(port),
      handover_(handover),
      slot_(slot),
      is_lead_(is_lead),
      epoll_(checked(epoll_create1(EPOLL_CLOEXEC), "make an epoll instance")),
      queue_fds_(port.interrupt_fds()),
      watched_(queue_fds_.size()) {
  checked(watch(port.waker(slot)->fd(), kEdge) ? 0 : -1, "watch an eventfd");
}

bool RxInterrupts::watch(int fd, uint32_t events) {
  epoll_event event{.events = events};
  return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0;
}

[[gnu::noinline]] void RxInterrupts::disarm() {
  if (!std::exchange(armed_, false)) return;
  port_.waker(slot_)->cancel();
  for (size_t queue = 0; queue < watched_.size(); ++queue)
    if (const auto id = static_cast<uint16_t>(queue); watched_[queue] && polls(id))
      port_.ethdev().set_rx_interrupt(slot_, id, false);
}

// The lead group also polls the queues that have no group, and groups come and go. Returns true on a change.
bool RxInterrupts::follow_queues() {
  bool changed = false;
  for (size_t queue = 0; queue < watched_.size(); ++queue) {
    if (watched_[queue] == polls(static_cast<uint16_t>(queue))) continue;
    if (watched_[queue])
      epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, queue_fds_[queue], nullptr);
    else
      watch(queue_fds_[queue], kEdge);
    watched_[queue].flip();
    changed = true;
  }
  return changed;
}

Link::Wait RxInterrupts::prepare_wait(int other_fd, Time now) {
  if (other_fd >= 0 && !watches_other_) watches_other_ = watch(other_fd, EPOLLIN);
  std::array<epoll_event, 8> events{};
  const bool has_fired = epoll_wait(epoll_.get(), events.data(), events.size(), 0) > 0;
  if (follow_queues() || has_fired) disarm();
  if (armed_) return {epoll_.number(), std::clamp((now - idle_since_) / 8, kShortSleep, kLongSleep)};

  armed_ = true;
  idle_since_ = now;
  port_.waker(slot_)->request();
  for (size_t queue = 0; queue < watched_.size(); ++queue)
    if (watched_[queue]) port_.ethdev().set_rx_interrupt(slot_, static_cast<uint16_t>(queue), true);
  // A frame that came before this raises no interrupt, so the group must poll once more.
  return {epoll_.number(), Time(0)};
}

}  // namespace rdmapmd::roce
