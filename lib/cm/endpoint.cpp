// The application's side of the CM state machine: the calls that send REQ, REP, RTU, REJ and DREQ.
#include "cm/endpoint.h"

#include "cm/rnr_timer.h"
#include "rdmadev/qp_rules.h"
#include "wire/psn.h"

namespace rdmapmd::cm {
namespace {

// The first interval for the DREQ of an endpoint that has been destroyed. It is about 2 ms.
constexpr Time kOrphanDreqInterval = time_of(9);

constexpr uint8_t kDefaultAckTimeout = 17;  // half a second, as Linux has it over RoCE

std::span<const uint8_t> private_data_of(const rdmapmd_cm_param& param) {
  return {static_cast<const uint8_t*>(param.conn.private_data), param.conn.private_data_len};
}

void move_quietly(Qp& qp, ibv_qp_state state) {
  try_quietly([&] { std::ignore = qp.change({.qp_state = state}, IBV_QP_STATE); });
}

template <size_t kSize>
Result<> copy_private_data(std::span<const uint8_t> private_data, Bytes<kSize>& field) {
  if (private_data.size() > kSize)
    return fail(EINVAL, "there are {} bytes of private data, and room for {}", private_data.size(), kSize);
  std::ranges::copy(private_data, field.begin());
  return {};
}

}  // namespace

// The starting PSN in a REQ or REP is the first that its sender expects to receive, so it is our rq_psn.
Endpoint::Endpoint(Agent& agent, void* own_context, rdma_port_space port_space)
    : IpEndpoint(agent.group, own_context, agent.routing, agent.port_space, port_space),
      agent_(agent),
      port_space_(port_space),
      qp_attr_{.path_mtu = agent.routing.path_mtu(),
               .qkey = RDMA_UDP_QKEY,
               .rq_psn = arc4random() & wire::Psn::kMask,
               .min_rnr_timer = kLongRnrTimer,
               .port_num = 1,
               .timeout = kDefaultAckTimeout},
      record_(agent.ids_.open(*this)),
      qp_type_(port_space == RDMA_PS_UDP || port_space == RDMA_PS_IPOIB ? IBV_QPT_UD : IBV_QPT_RC) {}

// The peer gets a REJ or a DREQ, depending on the state (Linux: cm_destroy_id).
Endpoint::~Endpoint() {
  if (state_ == State::req_rcvd || state_ == State::rep_sent || state_ == State::rep_rcvd)
    send_rej(RejReason::consumer_defined);
  if (state_ == State::req_sent && qp_type_ != IBV_QPT_UD) send_rej(RejReason::timeout);
  if (state_ == State::established) send_dreq();
  listener_link_.reset();
  if (port_.is_bound() && --agent_.ports_.find(binding().service)->second.endpoints == 0)
    agent_.ports_.erase(binding().service);
  agent_.ids_.end(record_);
  if (state_ != State::dreq_sent) {
    agent_.linger(record_);
    return;
  }
  // The program may be about to exit. If the DREQ were lost then, a peer that only receives would wait for
  // ever. So the DREQ is retransmitted sooner than usual.
  record_.interval = kOrphanDreqInterval;
  agent_.ids_.set_timer(record_, agent_.transport.now() + record_.interval);
}

std::string_view Endpoint::state_text() const {
  constexpr std::array kNames{"has no peer",        "is listening",    "has not connected",  "is connecting",
                              "has received a REQ", "has accepted",    "has received a REP", "is connected",
                              "is disconnecting",   "is disconnected", "is finished"};
  return kNames[static_cast<size_t>(state_)];
}

Result<> Endpoint::require_state(State state, std::string_view call) const {
  if (state_ != state) return wrong_state(call);
  return {};
}

void Endpoint::on_bind(const LocalPort& next, const Address& ip) {
  const auto path = agent_.routing.path_to(ip);
  use_port(next);
  if (path) path_.source_gid = path->source_gid;
}

void Endpoint::on_listen(const LocalPort& next) {
  listener_link_.emplace(*this, use_port(next).listeners);
  state_ = State::listening;
}

Agent::Port& Endpoint::use_port(const LocalPort& next) {
  Agent::Port& port = agent_.ports_[next.binding().service];
  if (!port_.is_bound()) {
    port.bound_at = agent_.transport.now();
    ++port.endpoints;
  }
  return port;
}

// A connection to a loopback address uses the device's own GID (Linux: cma_resolve_loopback). A GID of the
// same IP version is preferred.
Result<Path> Endpoint::find_path(Address& peer) const {
  if (!is_wildcard(peer)) return agent_.routing.path_to(peer);
  const bool v4 = peer.is_ipv4();
  if (peer.is_any()) peer = loopback(v4);
  auto entry = group.device.query_gid(1, v4 ? 0 : 1);
  if (!entry || Address::of(entry->gid).is_any()) entry = group.device.query_gid(1, 0);
  return entry.and_then(
      [this](const ibv_gid_entry& own) { return agent_.routing.path_to(Address::of(own.gid)); });
}

void Endpoint::on_resolved(const Path& path, uint32_t peer_scope) {
  peer_scope_ = peer_scope;
  set_path(path);
  state_ = State::resolved;
}

Result<> Endpoint::set_path_record(const ibv_path_record& path) {
  RDMAPMD_TRY(require_state(State::resolved, "take a path"));
  return agent_.routing.path_of(path).map([this](const Path& found) { set_path(found); });
}

void Endpoint::set_path(const Path& path) {
  constexpr uint32_t kFlowLabels = 1U << 20;
  path_ = path;
  qp_attr_.ah_attr = {.grh = {.dgid = path.destination_gid.gid(),
                              .flow_label = arc4random_uniform(kFlowLabels),
                              .sgid_index = path.gid_index,
                              .hop_limit = 64},
                      .is_global = 1,
                      .port_num = 1};
  if (!path.ib) return;
  const LidAddress& route = path.ib->route;
  qp_attr_.ah_attr = {.dlid = route.lid, .sl = route.sl, .static_rate = path.ib->rate, .port_num = 1};
  qp_attr_.pkey_index = route.pkey_index;
  qp_attr_.path_mtu = path.ib->mtu;
}

Result<> Endpoint::connect(const rdmapmd_cm_param& param) {
  RDMAPMD_TRY(require_state(State::resolved, "connect"));
  if (!peer_.ip.is_unicast()) return fail(EINVAL, "a multicast group takes no connections");
  if (path_.ib && path_.ib->route.lid == 0)
    return fail(EHOSTUNREACH, "on InfiniBand, give the path to the peer first");
  if (param.qp_type == IBV_QPT_XRC_RECV)
    return fail(EINVAL, "an XRC target accepts, and its initiator connects");
  SidrReq sidr_req{.id = local_id_,
                   .pkey = path_.pkey(),
                   .service_id = service_id_of(peer_.port),
                   .ip = make_ip_cm_header(local_, peer_.ip)};
  Req req = make_req(param);
  const bool is_ud = param.qp_type == IBV_QPT_UD;
  RDMAPMD_TRY(is_ud ? copy_private_data(private_data_of(param), sidr_req.private_data)
                    : copy_private_data(private_data_of(param), req.private_data));

  auto rollback = save_qp_parameters();
  qp_type_ = param.qp_type;
  local_qpn_ = param.conn.qp_num;
  max_cm_retries_ = req.cm_retries_and_srq >> 4;
  qp_attr_.timeout = req.ack_timeout >> 3;
  qp_attr_.retry_cnt = param.conn.retry_count;
  qp_attr_.min_rnr_timer = rnr_timer_for(param.conn.rnr_retry_count);
  qp_attr_.ah_attr.grh.traffic_class = param.traffic_class;
  RDMAPMD_TRY(bring_up_qp(static_cast<Qp*>(param.qp), is_ud ? IBV_QPS_RTS : IBV_QPS_INIT));
  rollback.cancel();
  agent_.send_with_retries(
      record_, to_peer(is_ud ? Mad::of(sidr_req, transaction_id_) : with_ece(Mad::of(req, transaction_id_))),
      max_cm_retries_);
  state_ = State::req_sent;
  return {};
}

Req Endpoint::make_req(const rdmapmd_cm_param& param) const {
  constexpr uint8_t kTimeout = Agent::kResponseTimeout << 3;
  constexpr uint32_t kPermissiveLids = 0xffffffff;
  constexpr uint8_t kSubnetLocal = 8;
  const auto& ib = path_.ib;
  const uint32_t rate = ib && ib->rate != 0 ? ib->rate : uint32_t{IBV_RATE_10_GBPS};
  const rdma_conn_param& conn = param.conn;
  const bool xrc = param.qp_type == IBV_QPT_XRC_SEND;
  const int type = xrc ? Req::kExtended : param.qp_type == IBV_QPT_UC ? Req::kUc : Req::kRc;
  const auto byte = [](int bits) { return static_cast<uint8_t>(bits); };
  return {.ids = {local_id_, ece.vendor_id},
          .service_id = service_id_of(peer_.port),
          .guid = guid(),
          .qpn_and_responder_resources = conn.qp_num << 8 | (xrc ? 0U : conn.responder_resources),
          .initiator_depth = conn.initiator_depth,
          .timeout_type_and_flow_control = byte(kTimeout | type << 1 | (conn.flow_control & 1)),
          .psn_timeout_and_retries = qp_attr_.rq_psn << 8 | kTimeout | conn.retry_count,
          .pkey = path_.pkey(),
          .mtu_and_rnr_retries = byte(qp_attr_.path_mtu << 4 | conn.rnr_retry_count),
          .cm_retries_and_srq = byte((param.cm_retries != 0 ? param.cm_retries : Agent::kMaxRetries) << 4 |
                                     (xrc             ? Req::kXrc
                                      : conn.srq != 0 ? 8
                                                      : 0)),
          .lids = ib ? uint32_t{ib->source_lid} << 16 | ib->route.lid : kPermissiveLids,
          .source_gid = path_.source_gid,
          .destination_gid = path_.destination_gid,
          .flow_label_and_rate = qp_attr_.ah_attr.grh.flow_label << 12 | rate,
          .traffic_class = param.traffic_class,
          .hop_limit = qp_attr_.ah_attr.grh.hop_limit,
          .sl_and_subnet_local = byte(ib ? ib->route.sl << 4 | kSubnetLocal : 0),
          .ack_timeout = byte(value_or_default(param.ack_timeout, kDefaultAckTimeout) << 3),
          .ip = make_ip_cm_header(local_, peer_.ip)};
}

Result<> Endpoint::accept(const rdmapmd_cm_param& param) {
  RDMAPMD_TRY(require_state(State::req_rcvd, "accept"));
  if (param.qp_type != qp_type_) return fail(EINVAL, "the request is for another type of QP");
  const rdma_conn_param& conn = param.conn;
  const bool is_ud = qp_type_ == IBV_QPT_UD;
  SidrRep sidr_rep{.id = remote_id_,
                   .qpn = conn.qp_num << 8,
                   .service_id = service_id_of(local_.port),
                   .qkey = qp_attr_.qkey};
  const bool xrc = qp_type_ == IBV_QPT_XRC_RECV;
  Rep rep{.ids = ids(),
          .qpn = xrc ? 0 : conn.qp_num << 8,
          .eecn = xrc ? conn.qp_num << 8 : 0,
          .starting_psn = qp_attr_.rq_psn << 8,
          .responder_resources = conn.responder_resources,
          .initiator_depth = std::min(conn.initiator_depth, qp_attr_.max_rd_atomic),
          .delay_and_flow_control = static_cast<uint8_t>(qp_attr_.timeout << 3 | (conn.flow_control & 1)),
          .rnr_retries_and_srq =
              static_cast<uint8_t>(conn.rnr_retry_count << 5 | (conn.srq != 0 || xrc ? 0x10 : 0)),
          .guid = guid()};
  rep.add_vendor_id(peer_ece.vendor_id);
  RDMAPMD_TRY(is_ud ? copy_private_data(private_data_of(param), sidr_rep.private_data)
                    : copy_private_data(private_data_of(param), rep.private_data));

  auto rollback = save_qp_parameters();
  local_qpn_ = conn.qp_num;
  qp_attr_.max_dest_rd_atomic = rep.responder_resources;
  qp_attr_.max_rd_atomic = rep.initiator_depth;
  qp_attr_.min_rnr_timer = rnr_timer_for(conn.rnr_retry_count);
  qp_attr_.timeout = value_or_default(param.ack_timeout, qp_attr_.timeout);
  RDMAPMD_TRY(bring_up_qp(static_cast<Qp*>(param.qp), IBV_QPS_RTS));
  rollback.cancel();
  enter(is_ud ? State::closed : State::rep_sent);
  last_response_ = is_ud ? Mad::of(sidr_rep, transaction_id_) : with_ece(Mad::of(rep, transaction_id_));
  agent_.send_with_retries(record_, to_peer(*last_response_), is_ud ? 0 : max_cm_retries_);
  return {};
}

Result<> Endpoint::reject(uint16_t reason, std::span<const uint8_t> private_data) {
  if (state_ != State::rep_rcvd) RDMAPMD_TRY(require_state(State::req_rcvd, "reject"));
  SidrRep sidr_rep{};
  Rej rej{};
  RDMAPMD_TRY(qp_type_ == IBV_QPT_UD ? copy_private_data(private_data, sidr_rep.private_data)
                                     : copy_private_data(private_data, rej.private_data));
  send_rej(RejReason{reason}, private_data);
  enter(State::closed);
  return {};
}

Result<> Endpoint::establish() {
  RDMAPMD_TRY(require_state(State::rep_rcvd, "establish"));
  send_response(Mad::of(ids(), transaction_id_, AttributeId::rtu));
  enter(State::established);
  return {};
}

Result<> Endpoint::notify_established() {
  if (state_ == State::established) return already_established();
  return require_state(State::rep_sent, "be established").map([this] { on_established(); });
}

Result<> Endpoint::disconnect() {
  if (state_ < State::rep_sent || qp_type_ == IBV_QPT_UD)
    return fail(EINVAL, "the endpoint has no connection");
  move_qp_to_error();
  if (state_ > State::established) return {};
  send_dreq();
  return {};
}

Result<int> Endpoint::qp_attributes(ibv_qp_attr& attributes) const {
  const ibv_qp_state state = attributes.qp_state;
  if (state != IBV_QPS_INIT && remote_id_ == 0 && qp_type_ != IBV_QPT_UD)
    return fail(EINVAL, "the peer's QPN is not known yet");
  attributes = qp_attr_;
  attributes.qp_state = state;
  attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
  if (qp_attr_.max_dest_rd_atomic != 0)
    attributes.qp_access_flags |=
        IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC | group.device.flush_access_flags();
  const bool sets_access_flags = state == IBV_QPS_RTR && qp_type_ != IBV_QPT_UD;
  // A QP that was already in INIT may have another P_Key index.
  const bool sets_pkey_index = state == IBV_QPS_RTR && path_.ib;
  return required_attributes(qp_type_, state) | (sets_access_flags ? IBV_QP_ACCESS_FLAGS : 0) |
         (sets_pkey_index ? IBV_QP_PKEY_INDEX : 0);
}

rdma_addr Endpoint::addresses() const {
  rdma_addr found{};
  if (local_.port != 0) found.src_storage = local_.to_storage();
  if (state_ > State::listening) found.dst_storage = peer_.to_storage();
  found.addr.ibaddr = {path_.source_gid.gid(), path_.destination_gid.gid(), htobe16(path_.pkey())};
  return found;
}

Result<> Endpoint::bring_up_qp(Qp* target_qp, ibv_qp_state last) {
  if (target_qp == nullptr) return {};
  RDMAPMD_TRY(target_qp->refresh(target_qp->attributes));
  if (target_qp->attributes.qp_state > (qp_type_ == IBV_QPT_UD ? IBV_QPS_RTS : IBV_QPS_INIT))
    return fail(EINVAL, "the QP has been connected before: reset it");
  // Only the transitions to INIT and RTR allocate, and so can fail. A QP that began in INIT is then still
  // there, and keeps its posted receives.
  Rollback steps([target_qp, first = target_qp->attributes.qp_state] {
    if (first == IBV_QPS_RESET) move_quietly(*target_qp, IBV_QPS_RESET);
  });
  for (int state = target_qp->attributes.qp_state + 1; state <= last; ++state) {
    ibv_qp_attr attributes{.qp_state = static_cast<ibv_qp_state>(state)};
    RDMAPMD_TRY(
        qp_attributes(attributes).and_then([&](int mask) { return target_qp->change(attributes, mask); }));
  }
  steps.cancel();
  return {};
}

// The transition fails only for a QP in RESET, which has nothing to flush.
void Endpoint::move_qp_to_error() {
  if (qp != nullptr) move_quietly(*qp, IBV_QPS_ERR);
}

void Endpoint::send_response(const Mad& mad) {
  last_response_ = mad;
  agent_.send(to_peer(mad));
}

void Endpoint::send_rej(RejReason reason, std::span<const uint8_t> private_data) {
  if (qp_type_ == IBV_QPT_UD) {
    SidrRep rep{
        .id = remote_id_, .status = SidrRep::Status::reject, .service_id = service_id_of(local_.port)};
    std::ranges::copy(private_data, rep.private_data.begin());
    return send_response(Mad::of(rep, transaction_id_));
  }
  const ResponseTo response_to = state_ == State::req_rcvd   ? ResponseTo::req
                                 : state_ == State::rep_rcvd ? ResponseTo::rep
                                                             : ResponseTo::other;
  Rej rej{.ids = ids(), .response_to = response_to, .reason = static_cast<uint16_t>(reason)};
  if (reason == RejReason::timeout) {
    rej.ari_length = sizeof rej.guid << 1;
    rej.guid = guid();
  }
  std::ranges::copy(private_data, rej.private_data.begin());
  send_response(Mad::of(rej, transaction_id_));
}

void Endpoint::send_dreq() {
  enter(State::dreq_sent);
  transaction_id_ = uint64_t{1} << 32 | local_id_;
  agent_.send_with_retries(record_, to_peer(Mad::of(Dreq{ids(), qp_attr_.dest_qp_num << 8}, transaction_id_)),
                           max_cm_retries_);
}

// TIMEWAIT lasts until no packet of the connection can be left in the network, so that its QP can be used
// again (Linux: cm_enter_timewait).
void Endpoint::enter(State state) {
  state_ = state;
  if (state > State::rep_sent) half_open_.reset();
  const Time timewait = 2 * time_of(qp_attr_.timeout != 0 ? qp_attr_.timeout : kDefaultAckTimeout);
  agent_.start_timer(record_, state == State::timewait ? agent_.transport.now() + timewait : Time::max());
}

}  // namespace rdmapmd::cm
