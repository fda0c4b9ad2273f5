#include "cm/agent.h"

#include "cm/endpoint.h"
#include "rdmapmd_config.h"

namespace rdmapmd::cm {
namespace {

// Sooner than a peer must answer, since a repeat does no harm and a loss should cost little.
constexpr Time kFirstInterval = time_of(16);

}  // namespace

Made<Cm> Agent::create(const rdmapmd_cm_init& init) {
  return std::make_unique<Endpoint>(*this, init.context, init.port_space);
}

void Agent::on_message(const Mad& mad, const Address& from) {
  if (mad.preamble == Mad::kCmSend) try_quietly([&] { dispatch(mad, from); });
}

// A peer that repeats its request, or gives up before our reply, does not know our id.
void Agent::dispatch(const Mad& mad, const Address& from) {
  const uint32_t id = Recipient::of(mad).id;
  const Record* record = id != 0 ? ids_.find(id) : ids_.find({from, mad.as<CommIds>().sender});
  if (id == 0 && record != nullptr && record->new_owner) return pass_on(*record->new_owner, mad, from);
  Endpoint* endpoint = record != nullptr ? record->endpoint : nullptr;
  if (mad.attribute_id() == AttributeId::req || mad.attribute_id() == AttributeId::sidr_req) {
    if (record == nullptr) return on_request(mad, from);
    return endpoint != nullptr ? endpoint->on_repeated_request() : refuse(mad, from, RejReason::stale);
  }
  if (endpoint != nullptr && endpoint->talks_to(mad, from))
    endpoint->on_message(mad);
  else
    on_stray(mad, from);
}

// A group that is not polled must not gather copies without end.
void Agent::pass_on(const IdTable::NewOwner& new_owner, const Mad& mad, const Address& from) {
  constexpr size_t kMostWaiting = 1024;
  if (new_owner.mailbox->waiting() >= kMostWaiting) return;
  new_owner.mailbox->post([mad, from, agent = new_owner.agent](Group& /*own*/) {
    if (*agent != nullptr) (*agent)->on_message(mad, from);
  });
}

void Agent::on_request(const Mad& mad, const Address& from) {
  const Recipient wanted = Recipient::of(mad);
  const auto port = ports_.find(wanted.service);
  Endpoint* listener = nullptr;
  if (port != ports_.end())
    port->second.listeners.for_each([&](ListItem<Endpoint>& each) {
      if (each.member.binding().matches(wanted.ip, wanted.scope)) listener = &each.member;
    });
  if (listener == nullptr) {
    // Programs tell a peer their port before they listen on it. A request that is so early will come again.
    if (port != ports_.end() && transport.now() - port->second.bound_at < kFirstInterval) return;
    return refuse(mad, from, RejReason::no_listener);
  }
  if (const auto reason = listener->objection_to(mad, from)) return refuse(mad, from, *reason);
  if (half_open_.count() >= config::kMaxHalfOpen || group.endpoints.count() >= config::kMaxEndpoints)
    return refuse(mad, from, RejReason::no_resources);
  if (!listener->backlog_is_full()) listener->spawn(mad, from);
}

void Agent::on_stray(const Mad& mad, const Address& from) {
  const auto [sender, recipient] = mad.as<CommIds>();
  if (mad.attribute_id() == AttributeId::dreq)
    send({Mad::of(CommIds{recipient, sender}, mad.transaction, AttributeId::drep), from, {sender}});
  if (mad.attribute_id() == AttributeId::rep) refuse(mad, from, RejReason::invalid_id);
  // Only these show that the farewell of an endpoint that is gone is needed no more.
  if (mad.attribute_id() != AttributeId::dreq && mad.attribute_id() != AttributeId::drep &&
      mad.attribute_id() != AttributeId::rej)
    return;
  Record* record = ids_.find(recipient);
  if (record != nullptr && record->endpoint == nullptr && record->repeated && record->repeated->gid == from)
    let_fade(*record);
}

void Agent::refuse(const Mad& mad, const Address& from, RejReason reason) {
  const uint32_t asker = mad.as<CommIds>().sender;
  const Rej rejection{.ids = {0, asker},
                      .about = mad.attribute_id() == AttributeId::rep ? About::reply : About::request,
                      .reason = static_cast<uint16_t>(reason)};
  using enum SidrRep::Status;
  const SidrRep not_found{.id = asker,
                          .status = reason == RejReason::no_resources ? no_qp : no_listener,
                          .service = Recipient::of(mad).service};
  send({mad.attribute_id() == AttributeId::sidr_req ? Mad::of(not_found, mad.transaction)
                                                    : Mad::of(rejection, mad.transaction),
        from,
        {asker}});
}

void Agent::send(const OutgoingMad& letter) {
  try_quietly([&] { transport.send(letter.mad, letter.gid, letter.recipient); });
}

void Agent::send_until_answered(Record& record, const OutgoingMad& letter, uint8_t retries) {
  start_timer(record, transport.now() + kFirstInterval);
  record.repeated = letter;
  record.interval = kFirstInterval;
  record.retries = retries;
  send(letter);
}

void Agent::start_timer(Record& record, Time deadline) {
  record.repeated.reset();
  ids_.set_timer(record, deadline);
}

// The peer of a request that was handed on may repeat it for as long as it has retries.
void Agent::let_fade(Record& record) {
  if (!record.request) return ids_.erase(record);
  start_timer(record, transport.now() + (record.new_owner ? kMaxRetries + 1 : 2) * time_of(kResponseTimeout));
}

// A few at a time, so that a crowd that falls due at once does not hold up the group's traffic.
void Agent::run_timers(Time now) {
  for (uint32_t budget = config::kBurst; budget != 0; --budget) {
    Record* record = ids_.due(now);
    if (record == nullptr) return;
    if (record->repeated && recipient_is_paused(*record)) {
      // The message may have found its ring full, so one repeat is kept for when the recipient runs again.
      record->retries = std::max<uint8_t>(record->retries, 1);
      ids_.set_timer(*record, now + record->interval);
    } else if (record->repeated && record->retries != 0) {
      --record->retries;
      record->interval = std::min(2 * record->interval, time_of(kResponseTimeout));
      ids_.set_timer(*record, now + record->interval);
      send(*record->repeated);
    } else if (record->endpoint != nullptr) {
      start_timer(*record, Time::max());
      record->endpoint->on_timeout();
    } else if (record->repeated) {
      let_fade(*record);
    } else {
      ids_.erase(*record);
    }
  }
}

bool Agent::recipient_is_paused(Record& record) {
  bool paused = false;
  try_quietly([&] { paused = transport.is_paused(record.repeated->recipient, record.mark); });
  return paused;
}

void Agent::on_slot_gone(uint32_t slot, uint32_t nonce) {
  List<ListItem<Endpoint>>& peers = by_peer_slot_[slot];
  List<ListItem<Endpoint>> of_other_owners;
  while (!peers.empty()) {
    ListItem<Endpoint>& peer = peers.front();
    peer.unlink();
    if (peer.member.peer_nonce() == nonce)
      peer.member.on_peer_gone();
    else
      of_other_owners.push_back(peer);
  }
  peers.take_all_of(of_other_owners);
}

}  // namespace rdmapmd::cm
