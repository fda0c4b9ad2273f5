// What an endpoint does about its peer's messages, and about their absence.
#include "cm/endpoint.h"

namespace rdmapmd::cm {
namespace {

const IpHeader& ip_header_of(const Mad& request) {
  return request.attribute_id() == AttributeId::sidr_req ? request.as<SidrReq>().ip : request.as<Req>().ip;
}

uint8_t at_most(uint32_t wanted, int limit) {
  return static_cast<uint8_t>(std::min(wanted, static_cast<uint32_t>(limit)));
}

}  // namespace

std::optional<RejReason> Endpoint::objection_to(const Mad& mad, const Address& from) const {
  const bool datagrams = mad.attribute_id() == AttributeId::sidr_req;
  if (ip_header_of(mad).version != 0) return RejReason::no_listener;
  if (port_space_ != RDMA_PS_IB && datagrams != (qp_type_ == IBV_QPT_UD)) return RejReason::no_listener;
  if (!agent_.routing.path_back(from)) return RejReason::invalid_gid;
  if (datagrams) return std::nullopt;
  const auto& request = mad.as<Req>();
  const auto type = request.answering_type();
  if (!type || (type == IBV_QPT_XRC_RECV && (group.device.info.attr.device_cap_flags & IBV_DEVICE_XRC) == 0))
    return RejReason::invalid_type;
  const int mtu = request.mtu_and_rnr_retries >> 4;
  if (mtu < IBV_MTU_256 || mtu > agent_.routing.path_mtu()) return RejReason::invalid_mtu;
  return std::nullopt;
}

bool Endpoint::backlog_is_full() const { return unseen_requests() >= backlog_; }

// The event owns the new endpoint, and then the application does.
void Endpoint::spawn(const Mad& mad, const Address& from) {
  auto child = std::make_unique<Endpoint>(agent_, context, port_space_);
  child->wait_at(*this);
  child->announce(mad, from, local_.port);
  std::ignore = child.release();
}

// The other group makes an endpoint of its own, since an id names its group.
Result<> Endpoint::hand_over(Group& target) {
  RDMAPMD_TRY(require_state(State::req_rcvd, "be handed over"));
  const IdTable::NewOwner new_owner{target.mailbox, std::make_shared<Agent*>()};
  target.mailbox->post([init = rdmapmd_cm_init{.context = context, .port_space = port_space_},
                        mad = *request_, from = path_.peer(), port = local_.port, agent = new_owner.agent,
                        nonce = peer_nonce_, held = std::make_shared<Use>(&target.users)](Group& own) {
    auto made = value_of(own.create_cm(init));
    auto& heir = static_cast<Endpoint&>(*made);
    heir.announce(mad, from, port);
    heir.peer_nonce_ = nonce;
    *agent = &heir.agent_;
    std::ignore = made.release();
  });
  record_.new_owner = new_owner;
  enter(State::closed);
  return {};
}

void Endpoint::announce(const Mad& mad, const Address& from, uint16_t port) {
  const IpHeader& header = ip_header_of(mad);
  request_ = std::make_unique<Mad>(mad);
  set_path(value_of(agent_.routing.path_back(from)));
  agent_.ids_.note_request(record_, {from, mad.as<CommIds>().sender});
  half_open_.emplace(&agent_.half_open_);
  state_ = State::req_rcvd;
  set_peer_id(mad.as<CommIds>().sender);
  transaction_ = mad.transaction;
  local_ = {header.read(header.destination), port};
  peer_ = {header.read(header.source), header.source_port};

  const bool datagrams = mad.attribute_id() == AttributeId::sidr_req;
  if (datagrams)
    qp_type_ = IBV_QPT_UD;
  else
    peer_ece = {mad.as<CommIds>().recipient & 0xffffff, mad.modifier};
  rdmapmd_cm_event request = datagrams
                                 ? event(RDMA_CM_EVENT_CONNECT_REQUEST, 0, mad.as<SidrReq>().private_data)
                                 : event(RDMA_CM_EVENT_CONNECT_REQUEST, 0, mad.as<Req>().private_data);
  if (!datagrams) take_request(mad.as<Req>(), request);
  raise(request);
}

// What one end may initiate the other must be able to answer, so the two depths change places.
void Endpoint::take_request(const Req& request, rdmapmd_cm_event& event) {
  const ibv_device_attr& limits = group.device.info.attr;
  event.qp_type = qp_type_ = request.answering_type().value_or(IBV_QPT_RC);
  retries_ = request.cm_retries_and_srq >> 4;
  terms_.path_mtu = static_cast<ibv_mtu>(request.mtu_and_rnr_retries >> 4);
  terms_.sq_psn = request.psn_timeout_and_retries >> 8;
  terms_.timeout = request.ack_timeout >> 3;
  if (path_.subnet) {
    path_.destination_gid = request.source_gid;
    terms_.ah_attr.static_rate = request.flow_label_and_rate & 0x3f;
  }
  terms_.ah_attr.grh.flow_label = request.flow_label_and_rate >> 12;
  terms_.ah_attr.grh.traffic_class = request.traffic_class;
  event.conn.qp_num = terms_.dest_qp_num = request.qp_and_responder_resources >> 8;
  event.conn.responder_resources = terms_.max_dest_rd_atomic =
      at_most(request.initiator_depth & 0xff, limits.max_qp_rd_atom);
  event.conn.initiator_depth = terms_.max_rd_atomic =
      at_most(request.qp_and_responder_resources & 0xff, limits.max_qp_init_rd_atom);
  event.conn.retry_count = terms_.retry_cnt = request.psn_timeout_and_retries & 7;
  event.conn.rnr_retry_count = terms_.rnr_retry = request.mtu_and_rnr_retries & 7;
  event.conn.flow_control = request.timeout_type_and_flow_control & 1;
  event.conn.srq = request.cm_retries_and_srq >> 3 & 1;
}

void Endpoint::set_peer_id(uint32_t id) {
  peer_id_ = id;
  peer_nonce_ = agent_.sender_nonce;
  among_peers_of_slot_.emplace(*this, agent_.by_peer_slot_[id >> IdTable::kSlotShift]);
}

bool Endpoint::talks_to(const Mad& mad, const Address& from) const {
  return state_ >= State::req_sent && from == path_.peer() &&
         (mad.attribute_id() == AttributeId::sidr_rep) == (qp_type_ == IBV_QPT_UD) &&
         (peer_id_ == 0 || mad.as<CommIds>().sender == peer_id_ || mad.as<CommIds>().sender == 0);
}

void Endpoint::on_message(const Mad& mad) {
  switch (mad.attribute_id()) {
    case AttributeId::rep: return on_reply(mad);
    case AttributeId::sidr_rep: return on_lookup_reply(mad.as<SidrRep>());
    case AttributeId::rej:
      if (is_too_early(mad.as<Rej>()) || tries_smaller_mtu(mad)) return;
      return on_rejection(mad.as<Rej>().reason, mad.as<Rej>().private_data);
    case AttributeId::mra:
      if (state_ == State::req_sent || state_ == State::rep_sent) record_.retries = Agent::kMaxRetries;
      return;
    case AttributeId::rtu:
      if (state_ == State::rep_sent) on_established();
      return;
    case AttributeId::dreq:
      if (state_ < State::rep_sent || mad.as<Dreq>().recipients_qp >> 8 != qp_number_) return;
      agent_.send(letter(Mad::of(ids(), mad.transaction, AttributeId::drep)));
      // Only a peer that was connected disconnects, so its RTU was lost.
      if (state_ == State::rep_sent) raise(event(RDMA_CM_EVENT_ESTABLISHED));
      return on_disconnected();
    case AttributeId::drep:
      if (state_ == State::dreq_sent) on_disconnected();
      return;
    default: return;
  }
}

// perftest and its kin tell their peer to connect before they have bound their port. On one device a request
// takes no time to resolve, and wins that race. So the first refusal does not count, and it is repeated.
bool Endpoint::is_too_early(const Rej& rejection) {
  return state_ == State::req_sent && rejection.reason == static_cast<uint16_t>(RejReason::no_listener) &&
         path_.source_gid == path_.destination_gid && !std::exchange(was_too_early_, true);
}

// A REQ whose path MTU is too large for the peer is sent again with the next smaller one. Each has a
// transaction id of its own, so that a late REJ of an earlier one does no harm.
bool Endpoint::tries_smaller_mtu(const Mad& rejection) {
  if (request_ || rejection.as<Rej>().reason != static_cast<uint16_t>(RejReason::invalid_mtu)) return false;
  if (rejection.transaction != transaction_) return true;
  if (state_ != State::req_sent || !record_.repeated || terms_.path_mtu == IBV_MTU_256) return false;
  terms_.path_mtu = static_cast<ibv_mtu>(terms_.path_mtu - 1);
  transaction_ += uint64_t{2} << 32;  // a DREQ has 1 there
  Req request = record_.repeated->mad.as<Req>();
  request.mtu_and_rnr_retries =
      static_cast<uint8_t>(terms_.path_mtu << 4 | (request.mtu_and_rnr_retries & 0xf));
  agent_.send_until_answered(record_, letter(with_ece(Mad::of(request, transaction_))), retries_);
  return true;
}

void Endpoint::on_repeated_request() {
  if (state_ == State::req_rcvd && qp_type_ != IBV_QPT_UD)
    agent_.send(letter(Mad::of(Mra{ids(), About::request, 24 << 3}, transaction_)));
  else if (last_answer_ && (state_ == State::rep_sent || state_ == State::closed))
    agent_.send(letter(*last_answer_));
}

void Endpoint::on_reply(const Mad& mad) {
  if (state_ == State::rep_rcvd)
    return agent_.send(letter(Mad::of(Mra{ids(), About::reply, 24 << 3}, transaction_)));
  if (state_ != State::req_sent) {
    if (last_answer_ && !request_) agent_.send(letter(*last_answer_));
    return;
  }
  const ibv_device_attr& limits = group.device.info.attr;
  const auto& reply = mad.as<Rep>();
  peer_ece = {reply.vendor_id(), mad.modifier};
  set_peer_id(reply.ids.sender);
  terms_.sq_psn = reply.psn >> 8;
  rdmapmd_cm_event response = event(
      qp != nullptr ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_RESPONSE, 0, reply.private_data);
  response.conn.qp_num = terms_.dest_qp_num =
      (qp_type_ == IBV_QPT_XRC_SEND ? reply.xrc_target : reply.qp) >> 8;
  response.conn.responder_resources = terms_.max_dest_rd_atomic =
      at_most(reply.initiator_depth, limits.max_qp_rd_atom);
  response.conn.initiator_depth = terms_.max_rd_atomic =
      at_most(reply.responder_resources, limits.max_qp_init_rd_atom);
  response.conn.rnr_retry_count = terms_.rnr_retry = reply.rnr_retries_and_srq >> 5;
  response.conn.flow_control = reply.delay_and_flow_control & 1;
  response.conn.srq = reply.rnr_retries_and_srq >> 4 & 1;
  enter(State::rep_rcvd);
  const auto finish = [this] {
    value_of(raise_qp(qp, IBV_QPS_RTS).and_then([this] { return establish(); }));
  };
  if (const int error = qp != nullptr ? try_quietly(finish) : 0; error != 0) {
    std::ignore = reject(static_cast<uint16_t>(RejReason::consumer), {});
    fail_qp();
    response = event(RDMA_CM_EVENT_CONNECT_ERROR, -error);
  }
  raise(response);
}

void Endpoint::on_lookup_reply(const SidrRep& reply) {
  if (state_ != State::req_sent) return;
  enter(State::closed);
  const bool found = reply.status == SidrRep::Status::found;
  rdmapmd_cm_event result = event(found ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_UNREACHABLE,
                                  static_cast<int>(reply.status), reply.private_data);
  result.conn.qp_num = reply.qp >> 8;
  result.qkey = reply.qkey;
  raise(result);
}

void Endpoint::on_rejection(int reason, std::span<const uint8_t> private_data) {
  if (state_ >= State::established) return on_disconnected();
  enter(State::closed);
  last_answer_.reset();
  fail_qp();
  raise(event(RDMA_CM_EVENT_REJECTED, reason, private_data));
}

void Endpoint::on_established() {
  enter(State::established);
  raise(event(RDMA_CM_EVENT_ESTABLISHED));
}

void Endpoint::on_disconnected(int status) {
  if (state_ >= State::time_wait) return;
  enter(State::time_wait);
  raise(event(RDMA_CM_EVENT_DISCONNECTED, status));
}

void Endpoint::on_timeout() {
  if (state_ == State::dreq_sent) return on_disconnected(-ETIMEDOUT);
  if (state_ == State::closed) return;
  const bool waited_out = state_ == State::time_wait;
  if (!waited_out && qp_type_ != IBV_QPT_UD) send_rejection(RejReason::timeout);
  enter(State::closed);
  raise(waited_out ? event(RDMA_CM_EVENT_TIMEWAIT_EXIT) : event(RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT));
}

void Endpoint::on_peer_gone() {
  if (qp_type_ != IBV_QPT_UD) on_rejection(static_cast<int>(RejReason::consumer));
}

rdmapmd_cm_event Endpoint::event(rdma_cm_event_type type, int status, std::span<const uint8_t> private_data) {
  rdmapmd_cm_event made{
      .type = type, .status = status, .cm = this, .qp_type = qp_type_, .ah_attr = terms_.ah_attr};
  made.conn.private_data_len = static_cast<uint8_t>(private_data.size());
  std::ranges::copy(private_data, made.private_data);
  return made;
}

}  // namespace rdmapmd::cm
