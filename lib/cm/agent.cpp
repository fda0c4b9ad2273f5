#include "cm/agent.h"

#include "cm/endpoint.h"
#include "rdmadev/diagnostics.h"
#include "rdmapmd_config.h"

namespace rdmapmd::cm {
namespace {

// The first retry comes after 268 ms, well before the CM response timeout. A duplicate does no harm, and a
// lost MAD then costs little.
constexpr Time kFirstRetryInterval = time_of(16);

}  // namespace

Made<Cm> Agent::create(const rdmapmd_cm_init& init) {
  return std::make_unique<Endpoint>(*this, init.context, init.port_space);
}

void Agent::on_message(const Mad& mad, const Address& from) {
  if (mad.version_class_method != Mad::kCmSend) return drop(CmDrop::malformed);
  if (try_quietly([&] { dispatch(mad, from); }) != 0) drop(CmDrop::no_memory);
}

// A duplicate REQ, or a REJ sent before our REP arrived, does not carry our communication ID. Such a MAD is
// looked up by its sender's address and ID.
void Agent::dispatch(const Mad& mad, const Address& from) {
  const uint32_t id = Recipient::of(mad).id;
  const Record* record = id != 0 ? ids_.find(id) : ids_.find({from, mad.as<CommIds>().sender});
  if (id == 0 && record != nullptr && record->new_owner) return forward(*record->new_owner, mad, from);
  Endpoint* endpoint = record != nullptr ? record->endpoint : nullptr;
  if (mad.attribute_id() == AttributeId::req || mad.attribute_id() == AttributeId::sidr_req) {
    if (record == nullptr) return on_request(mad, from);
    return endpoint != nullptr ? endpoint->on_duplicate_request()
                               : send_stateless_rej(mad, from, RejReason::stale_conn);
  }
  if (endpoint != nullptr && endpoint->is_from_peer(mad, from))
    endpoint->on_message(mad);
  else
    on_unmatched(mad, from);
}

// The mailbox is bounded, so that duplicates do not pile up at a group that is not being polled.
void Agent::forward(const IdTable::NewOwner& new_owner, const Mad& mad, const Address& from) {
  constexpr size_t kMaxForwarded = 1024;
  if (new_owner.mailbox->waiting() >= kMaxForwarded) return drop(CmDrop::hand_over);
  new_owner.mailbox->post([mad, from, agent = new_owner.agent](Group& own) {
    *agent != nullptr ? (*agent)->on_message(mad, from) : own.device.count_drop(CmDrop::hand_over);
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
    // Programs tell a peer their port between bind and listen. A REQ that arrives just after the bind is
    // dropped and not rejected, so that its retransmission finds the listener.
    if (port != ports_.end() && transport.now() - port->second.bound_at < kFirstRetryInterval)
      return drop(CmDrop::not_listening);
    return refuse(mad, from, RejReason::invalid_service_id);
  }
  if (const auto reason = listener->check_request(mad, from)) return refuse(mad, from, *reason);
  if (half_open_.count() >= config::kMaxHalfOpen || group.endpoints.count() >= config::kMaxEndpoints)
    return refuse(mad, from, RejReason::no_resources);
  if (listener->backlog_is_full()) return drop(CmDrop::backlog);
  listener->create_child(mad, from);
}

// Rejects a request and logs why. If there is no route back, the sender never gets the REJ, so only this log
// can tell the user. A port with no listener and an MTU that is too large are ordinary and reach the sender,
// so they are not warnings.
void Agent::refuse(const Mad& request, const Address& from, RejReason reason) {
  send_stateless_rej(request, from, reason);
  const Result<Path> back = routing.path_back(from);
  if (!back) drop(CmDrop::no_route);
  const bool is_usual = back && (reason == RejReason::invalid_service_id || reason == RejReason::invalid_mtu);
  kCmLog(is_usual ? RTE_LOG_INFO : RTE_LOG_WARNING, "a connection request from {} for port {} is {}: {}",
         address_text(from.gid()), Recipient::of(request).service & UINT16_MAX, back ? "rejected" : "dropped",
         back ? rdmapmd_reject_reason_str(static_cast<int>(reason)) : back.error().message.c_str());
}

// A DREQ for an unknown connection still gets its DREP (Linux: cm_issue_drep).
void Agent::on_unmatched(const Mad& mad, const Address& from) {
  const auto [sender, recipient] = mad.as<CommIds>();
  if (mad.attribute_id() == AttributeId::dreq)
    send({Mad::of(CommIds{recipient, sender}, mad.transaction_id, AttributeId::drep), from, {sender}});
  if (mad.attribute_id() == AttributeId::rep) send_stateless_rej(mad, from, RejReason::invalid_comm_id);
  // A destroyed endpoint may still be retransmitting its DREQ. The peer's DREQ, DREP or REJ ends that.
  const bool is_answered = mad.attribute_id() == AttributeId::dreq || mad.attribute_id() == AttributeId::rep;
  const bool ends = mad.attribute_id() == AttributeId::dreq || mad.attribute_id() == AttributeId::drep ||
                    mad.attribute_id() == AttributeId::rej;
  Record* record = ends ? ids_.find(recipient) : nullptr;
  if (record != nullptr && record->endpoint == nullptr && record->retransmit &&
      record->retransmit->gid == from)
    linger(*record);
  else if (!is_answered)
    drop(CmDrop::unmatched);
}

void Agent::send_stateless_rej(const Mad& mad, const Address& from, RejReason reason) {
  const uint32_t remote_id = mad.as<CommIds>().sender;
  const Rej rej{.ids = {0, remote_id},
                .response_to = mad.attribute_id() == AttributeId::rep ? ResponseTo::rep : ResponseTo::req,
                .reason = static_cast<uint16_t>(reason)};
  using enum SidrRep::Status;
  const SidrRep sidr_rep{.id = remote_id,
                         .status = reason == RejReason::no_resources ? no_qp : unsupported,
                         .service_id = Recipient::of(mad).service};
  send({mad.attribute_id() == AttributeId::sidr_req ? Mad::of(sidr_rep, mad.transaction_id)
                                                    : Mad::of(rej, mad.transaction_id),
        from,
        {remote_id}});
}

void Agent::send(const OutgoingMad& outgoing) {
  if (try_quietly([&] { transport.send(outgoing.mad, outgoing.gid, outgoing.recipient); }) != 0)
    drop(CmDrop::no_memory);
}

void Agent::send_with_retries(Record& record, const OutgoingMad& outgoing, uint8_t retries) {
  start_timer(record, transport.now() + kFirstRetryInterval);
  record.retransmit = outgoing;
  record.interval = kFirstRetryInterval;
  record.retries = retries;
  send(outgoing);
}

void Agent::start_timer(Record& record, Time deadline) {
  record.retransmit.reset();
  ids_.set_timer(record, deadline);
}

// After a hand-over this record forwards duplicate REQs, which can come for as long as the peer has retries.
void Agent::linger(Record& record) {
  if (!record.request) return ids_.erase(record);
  start_timer(record, transport.now() + (record.new_owner ? kMaxRetries + 1 : 2) * time_of(kResponseTimeout));
}

// One call runs a burst of timers at most, so that many that expire together do not stall the group's
// traffic.
void Agent::run_timers(Time now) {
  for (uint32_t budget = config::kBurst; budget != 0; --budget) {
    Record* record = ids_.due(now);
    if (record == nullptr) return;
    if (record->retransmit && recipient_is_paused(*record)) {
      // The MAD may have been dropped at a full ring, so keep one retry for when the recipient runs again.
      record->retries = std::max<uint8_t>(record->retries, 1);
      ids_.set_timer(*record, now + record->interval);
    } else if (record->retransmit && record->retries != 0) {
      --record->retries;
      record->interval = std::min(2 * record->interval, time_of(kResponseTimeout));
      ids_.set_timer(*record, now + record->interval);
      send(*record->retransmit);
      warn_of_silence(*record);
    } else if (record->endpoint != nullptr) {
      start_timer(*record, Time::max());
      record->endpoint->on_timeout();
    } else if (record->retransmit) {
      linger(*record);
    } else {
      ids_.erase(*record);
    }
  }
}

// The retries last for a minute, so the user is told after the third, which is two seconds in. An MRA resets
// the retry count, so a peer that has sent one causes no warning.
void Agent::warn_of_silence(const Record& record) {
  if (record.interval != 8 * kFirstRetryInterval || record.retries > kMaxRetries - 3 ||
      record.retransmit->mad.attribute_id() != AttributeId::req)
    return;
  try_quietly([&] {
    kCmLog(RTE_LOG_WARNING, "{} has not answered a connection request: it will be sent {} more times",
           address_text(record.retransmit->recipient.ip.gid()), record.retries);
  });
}

bool Agent::recipient_is_paused(Record& record) {
  bool paused = false;
  try_quietly([&] {
    paused = transport.is_paused(record.retransmit->gid, record.retransmit->recipient, record.mark);
  });
  return paused;
}

void Agent::on_sender_gone(uint32_t nonce) {
  List<ListItem<Endpoint>>& peers = by_peer_nonce_[nonce % by_peer_nonce_.size()];
  List<ListItem<Endpoint>> with_other_nonces;
  while (!peers.empty()) {
    ListItem<Endpoint>& peer = peers.front();
    peer.unlink();
    if (peer.member.peer_nonce() == nonce)
      peer.member.on_peer_gone();
    else
      with_other_nonces.push_back(peer);
  }
  peers.take_all_of(with_other_nonces);
}

}  // namespace rdmapmd::cm
