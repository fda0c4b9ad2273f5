// The network's side of the CM state machine: received MADs and timeouts.
#include "cm/endpoint.h"

namespace rdmapmd::cm {
namespace {

// The service timeout that an MRA asks for, in its high five bits: 69 s, as in Linux's CMA_CM_MRA_SETTING.
constexpr uint8_t kMraServiceTimeout = 24 << 3;

const IpCmHeader& ip_cm_header_of(const Mad& request) {
  return request.attribute_id() == AttributeId::sidr_req ? request.as<SidrReq>().ip : request.as<Req>().ip;
}

uint8_t clamp_rd_atomic(uint32_t wanted, int limit) {
  return static_cast<uint8_t>(std::min(wanted, static_cast<uint32_t>(limit)));
}

}  // namespace

std::optional<RejReason> Endpoint::check_request(const Mad& mad, const Address& from) const {
  const bool is_ud = mad.attribute_id() == AttributeId::sidr_req;
  if (ip_cm_header_of(mad).version != 0) return RejReason::invalid_service_id;
  if (port_space_ != RDMA_PS_IB && is_ud != (qp_type_ == IBV_QPT_UD)) return RejReason::invalid_service_id;
  if (!agent_.routing.path_back(from)) return RejReason::invalid_gid;
  if (is_ud) return std::nullopt;
  const auto& req = mad.as<Req>();
  const auto type = req.passive_qp_type();
  if (!type || (type == IBV_QPT_XRC_RECV && (group.device.info.attr.device_cap_flags & IBV_DEVICE_XRC) == 0))
    return RejReason::invalid_transport_type;
  const int mtu = req.mtu_and_rnr_retries >> 4;
  if (mtu < IBV_MTU_256 || mtu > agent_.routing.path_mtu()) return RejReason::invalid_mtu;
  return std::nullopt;
}

bool Endpoint::backlog_is_full() const { return backlog_length() >= backlog_; }

// The CONNECT_REQUEST event owns the new endpoint until the application takes the event.
void Endpoint::create_child(const Mad& mad, const Address& from) {
  auto child = std::make_unique<Endpoint>(agent_, context, port_space_);
  child->join_backlog(*this);
  child->raise_connect_request(mad, from, local_.port);
  std::ignore = child.release();
}

// A communication ID encodes its poll group, so the target group makes a new endpoint from the saved REQ.
Result<> Endpoint::hand_over(Group& target) {
  RDMAPMD_TRY(require_state(State::req_rcvd, "be handed over"));
  const IdTable::NewOwner new_owner{target.mailbox, std::make_shared<Agent*>()};
  target.mailbox->post([init = rdmapmd_cm_init{.context = context, .port_space = port_space_},
                        mad = *request_, from = path_.peer(), port = local_.port, agent = new_owner.agent,
                        nonce = peer_nonce_, target_use = std::make_shared<Use>(&target.users)](Group& own) {
    auto made = value_of(own.create_cm(init));
    auto& endpoint = static_cast<Endpoint&>(*made);
    endpoint.raise_connect_request(mad, from, port);
    endpoint.set_peer_nonce(nonce);
    *agent = &endpoint.agent_;
    std::ignore = made.release();
  });
  record_.new_owner = new_owner;
  enter(State::closed);
  return {};
}

void Endpoint::raise_connect_request(const Mad& mad, const Address& from, uint16_t port) {
  const IpCmHeader& header = ip_cm_header_of(mad);
  request_ = std::make_unique<Mad>(mad);
  set_path(value_of(agent_.routing.path_back(from)));
  agent_.ids_.index_request(record_, {from, mad.as<CommIds>().sender});
  half_open_.emplace(&agent_.half_open_);
  state_ = State::req_rcvd;
  set_remote_id(mad.as<CommIds>().sender);
  transaction_id_ = mad.transaction_id;
  local_ = {header.read(header.destination), port};
  peer_ = {header.read(header.source), header.source_port};

  const bool is_ud = mad.attribute_id() == AttributeId::sidr_req;
  if (is_ud)
    qp_type_ = IBV_QPT_UD;
  else
    peer_ece = {mad.as<CommIds>().recipient & 0xffffff, mad.attr_mod};
  rdmapmd_cm_event request = is_ud ? event(RDMA_CM_EVENT_CONNECT_REQUEST, 0, mad.as<SidrReq>().private_data)
                                   : event(RDMA_CM_EVENT_CONNECT_REQUEST, 0, mad.as<Req>().private_data);
  if (!is_ud) apply_req(mad.as<Req>(), request);
  raise(request);
}

// The peer's initiator depth becomes our responder resources, and its responder resources our initiator
// depth.
void Endpoint::apply_req(const Req& req, rdmapmd_cm_event& event) {
  const ibv_device_attr& limits = group.device.info.attr;
  event.qp_type = qp_type_ = req.passive_qp_type().value_or(IBV_QPT_RC);
  max_cm_retries_ = req.cm_retries_and_srq >> 4;
  qp_attr_.path_mtu = static_cast<ibv_mtu>(req.mtu_and_rnr_retries >> 4);
  qp_attr_.sq_psn = req.psn_timeout_and_retries >> 8;
  qp_attr_.timeout = req.ack_timeout >> 3;
  if (path_.ib) {
    path_.destination_gid = req.source_gid;
    qp_attr_.ah_attr.static_rate = req.flow_label_and_rate & 0x3f;
  }
  qp_attr_.ah_attr.grh.flow_label = req.flow_label_and_rate >> 12;
  qp_attr_.ah_attr.grh.traffic_class = req.traffic_class;
  event.conn.qp_num = qp_attr_.dest_qp_num = req.qpn_and_responder_resources >> 8;
  event.conn.responder_resources = qp_attr_.max_dest_rd_atomic =
      clamp_rd_atomic(req.initiator_depth & 0xff, limits.max_qp_rd_atom);
  event.conn.initiator_depth = qp_attr_.max_rd_atomic =
      clamp_rd_atomic(req.qpn_and_responder_resources & 0xff, limits.max_qp_init_rd_atom);
  event.conn.retry_count = qp_attr_.retry_cnt = req.psn_timeout_and_retries & 7;
  event.conn.rnr_retry_count = qp_attr_.rnr_retry = req.mtu_and_rnr_retries & 7;
  event.conn.flow_control = req.timeout_type_and_flow_control & 1;
  event.conn.srq = req.cm_retries_and_srq >> 3 & 1;
}

void Endpoint::set_remote_id(uint32_t id) {
  remote_id_ = id;
  set_peer_nonce(agent_.sender_nonce);
}

void Endpoint::set_peer_nonce(uint32_t nonce) {
  peer_nonce_ = nonce;
  peer_nonce_link_.emplace(*this, agent_.by_peer_nonce_[nonce % agent_.by_peer_nonce_.size()]);
}

bool Endpoint::is_from_peer(const Mad& mad, const Address& from) const {
  return state_ >= State::req_sent && from == path_.peer() &&
         (mad.attribute_id() == AttributeId::sidr_rep) == (qp_type_ == IBV_QPT_UD) &&
         (remote_id_ == 0 || mad.as<CommIds>().sender == remote_id_ || mad.as<CommIds>().sender == 0);
}

void Endpoint::on_message(const Mad& mad) {
  switch (mad.attribute_id()) {
    case AttributeId::rep: return on_rep(mad);
    case AttributeId::sidr_rep: return on_sidr_rep(mad.as<SidrRep>());
    case AttributeId::rej:
      if (state_ >= State::timewait || ignore_early_rej(mad.as<Rej>())) break;
      if (retry_with_smaller_mtu(mad)) return;
      return on_rej(mad.as<Rej>().reason, mad.as<Rej>().private_data);
    case AttributeId::mra:
      if (state_ != State::req_sent && state_ != State::rep_sent) break;
      record_.retries = Agent::kMaxRetries;
      return;
    case AttributeId::rtu:
      if (state_ != State::rep_sent) break;
      return on_established();
    case AttributeId::dreq:
      if (state_ < State::rep_sent || mad.as<Dreq>().remote_qpn >> 8 != local_qpn_) break;
      agent_.send(to_peer(Mad::of(ids(), mad.transaction_id, AttributeId::drep)));
      // The peer sends a DREQ only once it is established, so its RTU was lost.
      if (state_ == State::rep_sent) raise(event(RDMA_CM_EVENT_ESTABLISHED));
      return on_disconnected();
    case AttributeId::drep:
      if (state_ != State::dreq_sent) break;
      return on_disconnected();
    default: return agent_.drop(CmDrop::malformed);
  }
  agent_.drop(CmDrop::wrong_state);
}

// perftest and similar programs tell their peer to connect before they have bound their port. Within one
// device, address resolution takes no time and the REQ wins that race. So the first "invalid service ID" REJ
// is ignored there, and the REQ is retransmitted.
bool Endpoint::ignore_early_rej(const Rej& rej) {
  return state_ == State::req_sent && rej.reason == static_cast<uint16_t>(RejReason::invalid_service_id) &&
         path_.source_gid == path_.destination_gid && !std::exchange(ignored_early_rej_, true);
}

// After an "invalid MTU" REJ, the REQ is sent again with the next smaller path MTU. Each attempt has its own
// transaction ID, so that a late REJ of an earlier one is ignored. Returns true if the REJ is dealt with.
bool Endpoint::retry_with_smaller_mtu(const Mad& rej) {
  if (request_ || rej.as<Rej>().reason != static_cast<uint16_t>(RejReason::invalid_mtu)) return false;
  if (rej.transaction_id != transaction_id_) return agent_.drop(CmDrop::wrong_state), true;
  if (state_ != State::req_sent || !record_.retransmit || qp_attr_.path_mtu == IBV_MTU_256) return false;
  qp_attr_.path_mtu = static_cast<ibv_mtu>(qp_attr_.path_mtu - 1);
  transaction_id_ += uint64_t{2} << 32;  // the high half is 1 in a DREQ, and even in a REQ
  Req req = record_.retransmit->mad.as<Req>();
  req.mtu_and_rnr_retries = static_cast<uint8_t>(qp_attr_.path_mtu << 4 | (req.mtu_and_rnr_retries & 0xf));
  agent_.send_with_retries(record_, to_peer(with_ece(Mad::of(req, transaction_id_))), max_cm_retries_);
  return true;
}

// While the application has not decided, an MRA asks the peer to wait. Later the response is sent again.
void Endpoint::on_duplicate_request() {
  if (state_ == State::req_rcvd && qp_type_ != IBV_QPT_UD)
    agent_.send(to_peer(Mad::of(Mra{ids(), ResponseTo::req, kMraServiceTimeout}, transaction_id_)));
  else if (last_response_ && (state_ == State::rep_sent || state_ == State::closed))
    agent_.send(to_peer(*last_response_));
  else
    agent_.drop(CmDrop::wrong_state);
}

// A duplicate REP gets an MRA, or the RTU or REJ again (Linux: cm_dup_rep_handler).
void Endpoint::on_rep(const Mad& mad) {
  if (state_ == State::rep_rcvd)
    return agent_.send(to_peer(Mad::of(Mra{ids(), ResponseTo::rep, kMraServiceTimeout}, transaction_id_)));
  if (state_ != State::req_sent)
    return last_response_ && !request_ ? agent_.send(to_peer(*last_response_))
                                       : agent_.drop(CmDrop::wrong_state);
  const ibv_device_attr& limits = group.device.info.attr;
  const auto& rep = mad.as<Rep>();
  peer_ece = {rep.vendor_id(), mad.attr_mod};
  set_remote_id(rep.ids.sender);
  qp_attr_.sq_psn = rep.starting_psn >> 8;
  rdmapmd_cm_event response =
      event(qp != nullptr ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_RESPONSE, 0, rep.private_data);
  response.conn.qp_num = qp_attr_.dest_qp_num = (qp_type_ == IBV_QPT_XRC_SEND ? rep.eecn : rep.qpn) >> 8;
  response.conn.responder_resources = qp_attr_.max_dest_rd_atomic =
      clamp_rd_atomic(rep.initiator_depth, limits.max_qp_rd_atom);
  response.conn.initiator_depth = qp_attr_.max_rd_atomic =
      clamp_rd_atomic(rep.responder_resources, limits.max_qp_init_rd_atom);
  response.conn.rnr_retry_count = qp_attr_.rnr_retry = rep.rnr_retries_and_srq >> 5;
  response.conn.flow_control = rep.delay_and_flow_control & 1;
  response.conn.srq = rep.rnr_retries_and_srq >> 4 & 1;
  enter(State::rep_rcvd);
  const auto finish = [this] {
    value_of(bring_up_qp(qp, IBV_QPS_RTS).and_then([this] { return establish(); }));
  };
  if (const int error = qp != nullptr ? try_quietly(finish) : 0; error != 0) {
    std::ignore = reject(static_cast<uint16_t>(RejReason::consumer_defined), {});
    move_qp_to_error();
    response = event(RDMA_CM_EVENT_CONNECT_ERROR, -error);
  }
  raise(response);
}

void Endpoint::on_sidr_rep(const SidrRep& sidr_rep) {
  if (state_ != State::req_sent) return agent_.drop(CmDrop::wrong_state);
  enter(State::closed);
  const bool found = sidr_rep.status == SidrRep::Status::success;
  rdmapmd_cm_event result = event(found ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_UNREACHABLE,
                                  static_cast<int>(sidr_rep.status), sidr_rep.private_data);
  result.conn.qp_num = sidr_rep.qpn >> 8;
  result.qkey = sidr_rep.qkey;
  raise(result);
}

void Endpoint::on_rej(int reason, std::span<const uint8_t> private_data) {
  if (state_ >= State::established) return on_disconnected();
  enter(State::closed);
  last_response_.reset();
  move_qp_to_error();
  raise(event(RDMA_CM_EVENT_REJECTED, reason, private_data));
}

void Endpoint::on_established() {
  enter(State::established);
  raise(event(RDMA_CM_EVENT_ESTABLISHED));
}

void Endpoint::on_disconnected(int status) {
  if (state_ >= State::timewait) return;
  enter(State::timewait);
  raise(event(RDMA_CM_EVENT_DISCONNECTED, status));
}

void Endpoint::on_timeout() {
  if (state_ == State::dreq_sent) return on_disconnected(-ETIMEDOUT);
  if (state_ == State::closed) return;
  const bool is_timewait_exit = state_ == State::timewait;
  if (!is_timewait_exit && qp_type_ != IBV_QPT_UD) send_rej(RejReason::timeout);
  enter(State::closed);
  raise(is_timewait_exit ? event(RDMA_CM_EVENT_TIMEWAIT_EXIT) : event(RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT));
}

void Endpoint::on_peer_gone() {
  if (qp_type_ != IBV_QPT_UD) on_rej(static_cast<int>(RejReason::consumer_defined));
}

// The peer may be alive, with only the QP's path broken, so it gets a DREQ. Entering TIMEWAIT cancels the
// retransmissions, so the DREQ is sent only once.
void Endpoint::on_keepalive_failure() {
  if (state_ != State::established) return;
  send_dreq();
  on_disconnected(-ETIMEDOUT);
}

rdmapmd_cm_event Endpoint::event(rdma_cm_event_type type, int status, std::span<const uint8_t> private_data) {
  rdmapmd_cm_event made{
      .type = type, .status = status, .cm = this, .qp_type = qp_type_, .ah_attr = qp_attr_.ah_attr};
  made.conn.private_data_len = static_cast<uint8_t>(private_data.size());
  std::ranges::copy(private_data, made.private_data);
  return made;
}

}  // namespace rdmapmd::cm
