// An endpoint's calls.
#include "cm/endpoint.h"

#include "rdmadev/qp_rules.h"
#include "wire/psn.h"

namespace rdmapmd::cm {
namespace {

constexpr uint8_t kDefaultAckTimeout = 17;  // half a second, as Linux has it over RoCE
constexpr uint8_t kRnrTimer = 12;           // 0.64 ms

std::span<const uint8_t> private_data_of(const rdmapmd_cm_param& param) {
  return {static_cast<const uint8_t*>(param.conn.private_data), param.conn.private_data_len};
}

void move_quietly(Qp& qp, ibv_qp_state state) {
  try_quietly([&] { std::ignore = qp.change({.qp_state = state}, IBV_QP_STATE); });
}

template <size_t kSize>
Result<> put(std::span<const uint8_t> private_data, Bytes<kSize>& field) {
  if (private_data.size() > kSize)
    return fail(EINVAL, "there are {} bytes of private data, and room for {}", private_data.size(), kSize);
  std::ranges::copy(private_data, field.begin());
  return {};
}

}  // namespace

// The sequence number that an end announces is the first that it expects.
Endpoint::Endpoint(Agent& agent, void* own_context, rdma_port_space port_space)
    : IpEndpoint(agent.group, own_context, agent.routing, agent.port_space, port_space),
      agent_(agent),
      port_space_(port_space),
      terms_{.path_mtu = agent.routing.path_mtu(),
             .qkey = RDMA_UDP_QKEY,
             .rq_psn = arc4random() & wire::Psn::kMask,
             .min_rnr_timer = kRnrTimer,
             .port_num = 1,
             .timeout = kDefaultAckTimeout},
      record_(agent.ids_.open(*this)),
      qp_type_(port_space == RDMA_PS_UDP || port_space == RDMA_PS_IPOIB ? IBV_QPT_UD : IBV_QPT_RC) {}

Endpoint::~Endpoint() {
  if (state_ == State::req_rcvd || state_ == State::rep_sent || state_ == State::rep_rcvd)
    send_rejection(RejReason::consumer);
  if (state_ == State::req_sent && qp_type_ != IBV_QPT_UD) send_rejection(RejReason::timeout);
  if (state_ == State::established) send_disconnect();
  among_listeners_.reset();
  if (port_.is_bound() && --agent_.ports_.find(binding().service)->second.endpoints == 0)
    agent_.ports_.erase(binding().service);
  agent_.ids_.end(record_);
  if (state_ != State::dreq_sent) agent_.let_fade(record_);
}

std::string_view Endpoint::state_text() const {
  constexpr std::array kNames{"has no peer",      "is listening",    "has not connected", "is connecting",
                              "has a request",    "has accepted",    "has a response",    "is connected",
                              "is disconnecting", "is disconnected", "is finished"};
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
  among_listeners_.emplace(*this, use_port(next).listeners);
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

// As in cma_resolve_loopback, the device's own GID carries what is for a loopback address. One of the same
// version of IP is preferred.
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

Result<> Endpoint::follow(const ibv_path_record& path) {
  RDMAPMD_TRY(require_state(State::resolved, "take a path"));
  return agent_.routing.path_of(path).map([this](const Path& found) { set_path(found); });
}

void Endpoint::set_path(const Path& path) {
  constexpr uint32_t kFlowLabels = 1U << 20;
  path_ = path;
  terms_.ah_attr = {.grh = {.dgid = path.destination_gid.gid(),
                            .flow_label = arc4random_uniform(kFlowLabels),
                            .sgid_index = path.gid_index,
                            .hop_limit = 64},
                    .is_global = 1,
                    .port_num = 1};
  if (!path.subnet) return;
  const LidAddress& route = path.subnet->route;
  terms_.ah_attr = {.dlid = route.lid, .sl = route.level, .static_rate = path.subnet->rate, .port_num = 1};
  terms_.pkey_index = route.pkey_index;
  terms_.path_mtu = path.subnet->mtu;
}

Result<> Endpoint::connect(const rdmapmd_cm_param& param) {
  RDMAPMD_TRY(require_state(State::resolved, "connect"));
  if (!peer_.ip.is_unicast()) return fail(EINVAL, "a multicast group takes no connections");
  if (path_.subnet && path_.subnet->route.lid == 0)
    return fail(EHOSTUNREACH, "on InfiniBand, give the path to the peer first");
  if (param.qp_type == IBV_QPT_XRC_RECV)
    return fail(EINVAL, "an XRC target accepts, and its initiator connects");
  SidrReq lookup{.id = id_,
                 .pkey = path_.pkey(),
                 .service = service_at(peer_.port),
                 .ip = make_ip_header(local_, peer_.ip)};
  Req request = make_request(param);
  const bool datagrams = param.qp_type == IBV_QPT_UD;
  RDMAPMD_TRY(datagrams ? put(private_data_of(param), lookup.private_data)
                        : put(private_data_of(param), request.private_data));

  auto changes = keep_terms();
  qp_type_ = param.qp_type;
  qp_number_ = param.conn.qp_num;
  retries_ = request.cm_retries_and_srq >> 4;
  terms_.timeout = request.ack_timeout >> 3;
  terms_.retry_cnt = param.conn.retry_count;
  terms_.ah_attr.grh.traffic_class = param.traffic_class;
  RDMAPMD_TRY(raise_qp(static_cast<Qp*>(param.qp), datagrams ? IBV_QPS_RTS : IBV_QPS_INIT));
  changes.cancel();
  agent_.send_until_answered(
      record_, letter(datagrams ? Mad::of(lookup, transaction_) : with_ece(Mad::of(request, transaction_))),
      retries_);
  state_ = State::req_sent;
  return {};
}

Req Endpoint::make_request(const rdmapmd_cm_param& param) const {
  constexpr uint8_t kTimeout = Agent::kResponseTimeout << 3;
  constexpr uint32_t kPermissiveLids = 0xffffffff;
  constexpr uint8_t kSubnetLocal = 8;
  const auto& subnet = path_.subnet;
  const uint32_t rate = subnet && subnet->rate != 0 ? subnet->rate : uint32_t{IBV_RATE_10_GBPS};
  const rdma_conn_param& conn = param.conn;
  const bool xrc = param.qp_type == IBV_QPT_XRC_SEND;
  const int type = xrc ? Req::kExtended : param.qp_type == IBV_QPT_UC ? Req::kUc : Req::kRc;
  const auto byte = [](int bits) { return static_cast<uint8_t>(bits); };
  return {.ids = {id_, ece.vendor_id},
          .service = service_at(peer_.port),
          .guid = guid(),
          .qp_and_responder_resources = conn.qp_num << 8 | (xrc ? 0U : conn.responder_resources),
          .initiator_depth = conn.initiator_depth,
          .timeout_type_and_flow_control = byte(kTimeout | type << 1 | (conn.flow_control & 1)),
          .psn_timeout_and_retries = terms_.rq_psn << 8 | kTimeout | conn.retry_count,
          .pkey = path_.pkey(),
          .mtu_and_rnr_retries = byte(terms_.path_mtu << 4 | conn.rnr_retry_count),
          .cm_retries_and_srq = byte((param.cm_retries != 0 ? param.cm_retries : Agent::kMaxRetries) << 4 |
                                     (xrc             ? Req::kXrc
                                      : conn.srq != 0 ? 8
                                                      : 0)),
          .lids = subnet ? uint32_t{subnet->source_lid} << 16 | subnet->route.lid : kPermissiveLids,
          .source_gid = path_.source_gid,
          .destination_gid = path_.destination_gid,
          .flow_label_and_rate = terms_.ah_attr.grh.flow_label << 12 | rate,
          .traffic_class = param.traffic_class,
          .hop_limit = terms_.ah_attr.grh.hop_limit,
          .service_level = byte(subnet ? subnet->route.level << 4 | kSubnetLocal : 0),
          .ack_timeout = byte(chosen(param.ack_timeout, kDefaultAckTimeout) << 3),
          .ip = make_ip_header(local_, peer_.ip)};
}

Result<> Endpoint::accept(const rdmapmd_cm_param& param) {
  RDMAPMD_TRY(require_state(State::req_rcvd, "accept"));
  if (param.qp_type != qp_type_) return fail(EINVAL, "the request is for another type of QP");
  const rdma_conn_param& conn = param.conn;
  const bool datagrams = qp_type_ == IBV_QPT_UD;
  SidrRep found{
      .id = peer_id_, .qp = conn.qp_num << 8, .service = service_at(local_.port), .qkey = terms_.qkey};
  const bool xrc = qp_type_ == IBV_QPT_XRC_RECV;
  Rep reply{.ids = ids(),
            .qp = xrc ? 0 : conn.qp_num << 8,
            .xrc_target = xrc ? conn.qp_num << 8 : 0,
            .psn = terms_.rq_psn << 8,
            .responder_resources = conn.responder_resources,
            .initiator_depth = std::min(conn.initiator_depth, terms_.max_rd_atomic),
            .delay_and_flow_control = static_cast<uint8_t>(terms_.timeout << 3 | (conn.flow_control & 1)),
            .rnr_retries_and_srq =
                static_cast<uint8_t>(conn.rnr_retry_count << 5 | (conn.srq != 0 || xrc ? 0x10 : 0)),
            .guid = guid()};
  reply.add_vendor_id(peer_ece.vendor_id);
  RDMAPMD_TRY(datagrams ? put(private_data_of(param), found.private_data)
                        : put(private_data_of(param), reply.private_data));

  auto changes = keep_terms();
  qp_number_ = conn.qp_num;
  terms_.max_dest_rd_atomic = reply.responder_resources;
  terms_.max_rd_atomic = reply.initiator_depth;
  terms_.timeout = chosen(param.ack_timeout, terms_.timeout);
  RDMAPMD_TRY(raise_qp(static_cast<Qp*>(param.qp), IBV_QPS_RTS));
  changes.cancel();
  enter(datagrams ? State::closed : State::rep_sent);
  last_answer_ = datagrams ? Mad::of(found, transaction_) : with_ece(Mad::of(reply, transaction_));
  agent_.send_until_answered(record_, letter(*last_answer_), datagrams ? 0 : retries_);
  return {};
}

Result<> Endpoint::reject(uint16_t reason, std::span<const uint8_t> private_data) {
  if (state_ != State::rep_rcvd) RDMAPMD_TRY(require_state(State::req_rcvd, "reject"));
  SidrRep lookup_reply{};
  Rej rejection{};
  RDMAPMD_TRY(qp_type_ == IBV_QPT_UD ? put(private_data, lookup_reply.private_data)
                                     : put(private_data, rejection.private_data));
  send_rejection(RejReason{reason}, private_data);
  enter(State::closed);
  return {};
}

Result<> Endpoint::establish() {
  RDMAPMD_TRY(require_state(State::rep_rcvd, "establish"));
  answer(Mad::of(ids(), transaction_, AttributeId::rtu));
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
  fail_qp();
  if (state_ > State::established) return {};
  send_disconnect();
  return {};
}

Result<int> Endpoint::qp_attributes(ibv_qp_attr& attributes) const {
  const ibv_qp_state state = attributes.qp_state;
  if (state != IBV_QPS_INIT && peer_id_ == 0 && qp_type_ != IBV_QPT_UD)
    return fail(EINVAL, "the peer has not named its QP yet");
  attributes = terms_;
  attributes.qp_state = state;
  attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
  if (terms_.max_dest_rd_atomic != 0)
    attributes.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  const bool rights_are_new = state == IBV_QPS_RTR && qp_type_ != IBV_QPT_UD;
  // A QP that was in INIT already may be in another partition.
  const bool partition_is_new = state == IBV_QPS_RTR && path_.subnet;
  return required_attributes(qp_type_, state) | (rights_are_new ? IBV_QP_ACCESS_FLAGS : 0) |
         (partition_is_new ? IBV_QP_PKEY_INDEX : 0);
}

rdma_addr Endpoint::addresses() const {
  rdma_addr found{};
  if (local_.port != 0) found.src_storage = local_.to_storage();
  if (state_ > State::listening) found.dst_storage = peer_.to_storage();
  found.addr.ibaddr = {path_.source_gid.gid(), path_.destination_gid.gid(), htobe16(path_.pkey())};
  return found;
}

Result<> Endpoint::raise_qp(Qp* subject, ibv_qp_state last) {
  if (subject == nullptr) return {};
  RDMAPMD_TRY(subject->refresh(subject->attributes));
  if (subject->attributes.qp_state > (qp_type_ == IBV_QPT_UD ? IBV_QPS_RTS : IBV_QPS_INIT))
    return fail(EINVAL, "the QP has been connected before: reset it");
  // Only the steps to INIT and RTR need memory, so a QP that was in INIT, and may have receives, stays there.
  Rollback steps([subject, first = subject->attributes.qp_state] {
    if (first == IBV_QPS_RESET) move_quietly(*subject, IBV_QPS_RESET);
  });
  for (int state = subject->attributes.qp_state + 1; state <= last; ++state) {
    ibv_qp_attr attributes{.qp_state = static_cast<ibv_qp_state>(state)};
    RDMAPMD_TRY(
        qp_attributes(attributes).and_then([&](int mask) { return subject->change(attributes, mask); }));
  }
  steps.cancel();
  return {};
}

// It fails only for a QP in RESET, which has nothing to flush.
void Endpoint::fail_qp() {
  if (qp != nullptr) move_quietly(*qp, IBV_QPS_ERR);
}

void Endpoint::answer(const Mad& mad) {
  last_answer_ = mad;
  agent_.send(letter(mad));
}

void Endpoint::send_rejection(RejReason reason, std::span<const uint8_t> private_data) {
  if (qp_type_ == IBV_QPT_UD) {
    SidrRep reply{.id = peer_id_, .status = SidrRep::Status::rejected, .service = service_at(local_.port)};
    std::ranges::copy(private_data, reply.private_data.begin());
    return answer(Mad::of(reply, transaction_));
  }
  const About about = state_ == State::req_rcvd   ? About::request
                      : state_ == State::rep_rcvd ? About::reply
                                                  : About::other;
  Rej rejection{.ids = ids(), .about = about, .reason = static_cast<uint16_t>(reason)};
  if (reason == RejReason::timeout) {
    rejection.detail_size = sizeof rejection.guid << 1;
    rejection.guid = guid();
  }
  std::ranges::copy(private_data, rejection.private_data.begin());
  answer(Mad::of(rejection, transaction_));
}

void Endpoint::send_disconnect() {
  enter(State::dreq_sent);
  transaction_ = uint64_t{1} << 32 | id_;
  agent_.send_until_answered(record_, letter(Mad::of(Dreq{ids(), terms_.dest_qp_num << 8}, transaction_)),
                             retries_);
}

// After time-wait none of the connection's packets is left in the network, and its QP can be used again.
void Endpoint::enter(State state) {
  state_ = state;
  if (state > State::rep_sent) half_open_.reset();
  const Time time_wait = 2 * time_of(terms_.timeout != 0 ? terms_.timeout : kDefaultAckTimeout);
  agent_.start_timer(record_, state == State::time_wait ? agent_.transport.now() + time_wait : Time::max());
}

}  // namespace rdmapmd::cm
