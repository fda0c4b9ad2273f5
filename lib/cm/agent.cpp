#include "cm/agent.h"

#include "cm/endpoint.h"

namespace rdmapmd::cm {
namespace {

// Sooner than a peer must answer, since a repeat does no harm and a loss should cost little.
constexpr Time kFirstInterval = time_of(16);
constexpr size_t kMaxEndpoints = 1U << 18;

}  // namespace

Made<Cm> Agent::create(const rdmapmd_cm_init& init) {
  if (endpoints_.size() >= kMaxEndpoints)
    return fail(ENOMEM, "the poll group has its limit of {} endpoints", kMaxEndpoints);
  return std::make_unique<Endpoint>(*this, init.context, init.port_space);
}

uint32_t Agent::enrol(Endpoint& endpoint) {
  for (;;) {
    const uint32_t id = slot_ << kSlotShift | ++last_id_ % (1U << kSlotShift);
    if (id != 0 && !timers_.contains(id) && endpoints_.emplace(id, &endpoint).second) return id;
  }
}

Endpoint* Agent::find(uint32_t id) const {
  const auto found = endpoints_.find(id);
  return found == endpoints_.end() ? nullptr : found->second;
}

Endpoint* Agent::find(const Remote& remote) const {
  const auto found = requests_.find(remote);
  return found == requests_.end() ? nullptr : find(found->second);
}

void Agent::pass_on_repeats(const Remote& remote, const Successor& successor) {
  const Time now = network.now();
  for (; !handed_requests_.empty() && handed_requests_.front().first <= now; handed_requests_.pop_front())
    successors_.erase(handed_requests_.front().second);
  handed_requests_.emplace_back(now + (kMaxRetries + 1) * time_of(kResponseTimeout), remote);
  successors_[remote] = successor;
}

// A group that is not polled must not gather copies without end.
bool Agent::pass_on(const Mad& mad, const Address& from) {
  constexpr size_t kMostWaiting = 1024;
  const auto found = successors_.find({from, mad.as<Ids>().sender});
  if (found == successors_.end() || Recipient::of(mad).id != 0 || find(found->first) != nullptr) return false;
  if (found->second.mailbox->waiting() < kMostWaiting)
    found->second.mailbox->post([mad, from, agent = found->second.agent](Group& /*own*/) {
      if (*agent != nullptr) (*agent)->on_message(mad, from);
    });
  return true;
}

void Agent::on_message(const Mad& mad, const Address& from) {
  if (mad.preamble != Mad::kCmSend || pass_on(mad, from)) return;
  if (mad.kind() == Kind::request || mad.kind() == Kind::lookup) return on_request(mad, from);
  // A peer that gives up before our reply does not know our id.
  const uint32_t id = Recipient::of(mad).id;
  Endpoint* endpoint = id != 0 ? find(id) : find({from, mad.as<Ids>().sender});
  if (endpoint != nullptr && endpoint->talks_to(mad, from))
    endpoint->on_message(mad);
  else
    on_stray(mad, from);
}

void Agent::on_request(const Mad& mad, const Address& from) {
  for (const Time now = network.now(); !ended_requests_.empty() && ended_requests_.front().first <= now;
       ended_requests_.pop_front())
    requests_.erase(ended_requests_.front().second);
  const Remote remote{from, mad.as<Ids>().sender};
  if (Endpoint* known = find(remote)) return known->on_repeated_request();
  if (requests_.contains(remote)) return refuse(mad, from, Reason::stale);

  const auto found = listeners_.find(Recipient::of(mad).service);
  if (found == listeners_.end()) {
    // Programs tell a peer their port before they listen on it. A request that is so early will come again.
    const auto bound = bound_at_.find(Recipient::of(mad).service);
    if (bound != bound_at_.end() && network.now() - bound->second < kFirstInterval) return;
    return refuse(mad, from, Reason::no_listener);
  }
  Endpoint& listener = *found->second;
  if (const auto reason = listener.objection_to(mad, from)) return refuse(mad, from, *reason);
  if (listener.backlog_is_full() || endpoints_.size() >= kMaxEndpoints) return;
  listener.spawn(mad, from);
}

void Agent::on_stray(const Mad& mad, const Address& from) {
  const auto [sender, recipient] = mad.as<Ids>();
  if (mad.kind() == Kind::disconnect)
    send({Mad::of(Ids{recipient, sender}, mad.transaction, Kind::disconnected), from, {sender}});
  if (mad.kind() == Kind::reply) refuse(mad, from, Reason::invalid_id);

  // The farewell of an endpoint that is gone has been heard.
  const auto timer = timers_.find(recipient);
  if (timer != timers_.end() && find(recipient) == nullptr && timer->second.repeated &&
      timer->second.repeated->gid == from)
    timers_.erase(timer);
}

void Agent::refuse(const Mad& mad, const Address& from, Reason reason) {
  const uint32_t asker = mad.as<Ids>().sender;
  const Rejection rejection{.ids = {0, asker},
                            .about = mad.kind() == Kind::reply ? About::reply : About::request,
                            .reason = static_cast<uint16_t>(reason)};
  const LookupReply not_found{
      .id = asker, .status = LookupReply::Status::no_listener, .service = Recipient::of(mad).service};
  send(
      {mad.kind() == Kind::lookup ? Mad::of(not_found, mad.transaction) : Mad::of(rejection, mad.transaction),
       from,
       {asker}});
}

void Agent::send_until_answered(uint32_t id, const Letter& letter, uint8_t retries) {
  start_timer(id, {network.now() + kFirstInterval, kFirstInterval, letter, retries});
  send(letter);
}

void Agent::start_timer(uint32_t id, const Timer& timer) {
  timers_.insert_or_assign(id, timer);
  deadline_ = std::min(deadline_, timer.deadline);
}

void Agent::run_timers(Time now) {
  std::vector<uint32_t> expired;
  deadline_ = Time::max();
  for (auto& [id, timer] : timers_) {
    if (timer.deadline <= now && timer.repeated && timer.retries != 0) {
      --timer.retries;
      timer.interval = std::min(2 * timer.interval, time_of(kResponseTimeout));
      timer.deadline = now + timer.interval;
      send(*timer.repeated);
    }
    if (timer.deadline <= now)
      expired.push_back(id);
    else
      deadline_ = std::min(deadline_, timer.deadline);
  }
  for (const uint32_t id : expired) {
    timers_.erase(id);
    if (Endpoint* endpoint = find(id)) endpoint->on_timeout();
  }
}

void Agent::on_slot_gone(uint32_t slot) {
  for (const auto& [id, endpoint] : endpoints_)
    if (endpoint->peer_id() != 0 && endpoint->peer_id() >> kSlotShift == slot) endpoint->on_peer_gone();
}

}  // namespace rdmapmd::cm
