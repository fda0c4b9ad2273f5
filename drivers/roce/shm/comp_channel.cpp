#include "roce/shm/comp_channel.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <thread>

namespace rdmapmd::roce {
namespace {

using namespace std::chrono_literals;

// A running peer sends its datagram within this time of setting the phase to `signalled_by_peer`.
constexpr auto kSignalTime = 2ms;
constexpr transport::Time kBusyTime = 2ms;

}  // namespace

WakeSocket ShmCompChannel::bind_socket(const Directory& directory, WakeSocket::Address& address) {
  for (;;) {
    address.number = arc4random();
    auto bound = WakeSocket::bind(directory, address);
    if (bound) fcntl(bound->socket().number(), F_SETFL, 0);  // the application chooses whether it blocks
    if (bound || bound.error().code != EADDRINUSE) return value_of(std::move(bound));
  }
}

ShmCompChannel::ShmCompChannel(rdmapmd::Device& owner, const Directory& directory, DeviceArea& area,
                               uint64_t cookie, IndexPool& indexes)
    : CompChannel(owner),
      address_{.secret = static_cast<uint32_t>(cookie)},
      socket_(bind_socket(directory, address_)),
      indexes_(indexes),
      index_(indexes.take()),
      state_(area.channels[index_]) {
  state_.socket = address_.number;
  ShmCompChannel::reset();
}

ShmCompChannel::~ShmCompChannel() { indexes_.give_back(index_); }

bool ShmCompChannel::is_readable() const {
  int size = 0;
  return ioctl(socket_.socket().get(), FIONREAD, &size) != 0 || size != 0;
}

// If a peer has set `signalled_by_peer` and sends nothing within kSignalTime, it has been stopped or killed,
// so we send the datagram ourselves.
void ShmCompChannel::signal() {
  using enum ChannelState::Phase;
  if (fork_generation_ != fork_generation()) return;
  for (const auto limit = std::chrono::steady_clock::now() + kSignalTime;; std::this_thread::yield()) {
    ChannelState::Signal seen = state_.signal;
    if (seen.phase == signalled || seen.phase == received) return;
    const bool must_send = seen.phase == idle || !is_readable();
    if (seen.phase == signalled_by_peer && must_send && std::chrono::steady_clock::now() < limit) continue;
    if (!state_.signal.compare_exchange_strong(seen, {seen.serial, signalled})) continue;
    if (must_send) std::ignore = socket_.wake(address_);
    return;
  }
}

bool ShmCompChannel::receive(bool may_block) {
  if (!socket_.receive(may_block ? 0 : MSG_DONTWAIT)) return false;
  state_.signal = {state_.signal.load().serial, ChannelState::received};
  return true;
}

bool ShmCompChannel::mask() {
  ChannelState::Signal seen = state_.signal;
  return fork_generation_ == fork_generation() && seen.phase == ChannelState::idle &&
         state_.signal.compare_exchange_strong(seen, {seen.serial, ChannelState::received});
}

void ShmCompChannel::reset() {
  if (fork_generation_ != fork_generation()) return;
  state_.signal = {(state_.signal.load().serial + 1U) & 0x3fff'ffffU, ChannelState::idle};
}

void SharedArming::remove_cq(uint32_t cq) {
  disarm(cq);
  indexes_.give_back(cq);
}

void SharedArming::set_cqs(uint32_t qp_index, uint32_t receive_cq, uint32_t send_cq) {
  if (indexes_.end() == 1 || self_.inherited()) return;  // no entry has ever been set
  Inbox::Cqs& cqs = self_.inbox().cqs_of_qps[qp_index];
  cqs.receive = receive_cq;
  cqs.send = send_cq;
}

// The store is a full barrier. So either the application's next poll sees a packet, or the packet's writer
// sees that the CQ is armed.
void SharedArming::arm(uint32_t cq, const CompChannel& channel, bool solicited_only) {
  if (self_.inherited()) return;
  Inbox& inbox = self_.inbox();
  if (inbox.has_armed_cqs.load(std::memory_order_relaxed) == 0) inbox.has_armed_cqs = 1;
  const Inbox::Arming before = inbox.armings[cq].load(std::memory_order_relaxed);
  inbox.armings[cq] = {static_cast<const ShmCompChannel&>(channel).index() & 0x3fff'ffffU, 1,
                       before.for_any != 0 || !solicited_only};
  armed_ += before.for_solicited == 0 ? 1 : 0;
  was_armed_ = true;
}

void SharedArming::disarm(uint32_t cq) {
  if (!self_.inherited()) armed_ -= self_.inbox().armings[cq].exchange({}).for_solicited;
}

bool SharedArming::is_busy(Time now) {
  if (std::exchange(was_armed_, false)) busy_until_ = now + kBusyTime;
  return now < busy_until_;
}

void SharedArming::on_timer() {
  if (armed_ == 0 && !was_armed_ && self_.inbox().has_armed_cqs != 0) self_.inbox().has_armed_cqs = 0;
  if (armed_ == 0) was_armed_ = false;
}

}  // namespace rdmapmd::roce
