#include "cxgb4/endpoint.h"

#include "cxgb4/qp.h"
#include "rdmadev/qp_rules.h"

namespace rdmapmd::cxgb4 {

namespace {

// REJECTED events carry InfiniBand's REJ reasons, so that a program sees the same status on every adapter.
constexpr int kRejInvalidServiceId = 8, kRejConsumerDefined = 28;

Result<> check_private_data(size_t size) {
  if (size <= MpaFrame::kMaxPrivateData) return {};
  return fail(EINVAL, "there are {} bytes of private data, and room for {}", size, MpaFrame::kMaxPrivateData);
}

// iWARP has no CM timewait, so this gives TIMEWAIT_EXIT the same delay as lib/cm does.
Time time_wait_of(const rdmapmd_cm_param& param) {
  const uint8_t timeout = value_or_default(param.ack_timeout, 0);
  return 2 * cm::time_of(timeout != 0 ? timeout : 17);
}

}  // namespace

// An IPv6 server takes two aligned STIDs.
Endpoint::Server::Server(Group& owner, const cm::SocketAddress& address, Endpoint& listener)
    : group(owner), v6(!address.ip.is_ipv4()), stid(owner.adapter.hca.stids, v6 ? 2 : 1, v6 ? 2 : 1) {
  group.connections.listen(static_cast<uint32_t>(stid.start()), address, listener);
}

// The port space ID is 0, because all endpoints share TCP's ports.
Endpoint::Endpoint(Group& owner, void* own_context)
    : IpEndpoint(owner, own_context, owner.adapter.port, owner.tcp_ports, 0), group_(owner) {}

Endpoint::~Endpoint() {
  servers_.clear();
  while (!awaiting_mpa_.empty()) {
    Connection& connection = awaiting_mpa_.front();
    connection.unlink();
    connection.in_backlog.reset();
    connection.abort();
  }
  if (state_ == State::conn_recv) try_quietly([this] { std::ignore = reject(kRejConsumerDefined, {}); });
  if (connection_ != nullptr) connection_->forget_endpoint();
}

std::string_view Endpoint::state_text() const {
  constexpr std::array kNames{"has no peer",   "is listening",       "has not connected",
                              "is connecting", "has an MPA request", "has accepted",
                              "is connected",  "is disconnected",    "is finished"};
  return kNames[fmt::underlying(state_)];
}

Result<> Endpoint::require_state(State state, std::string_view call) const {
  if (state_ != state) return wrong_state(call);
  return {};
}

// The card gets one listening server for each local address that the binding matches.
void Endpoint::on_listen(const cm::LocalPort& next) {
  std::list<Server> servers;
  for (const wire::Address& own : group_.adapter.port.settings.gids())
    if (next.binding().matches(own, 0))
      servers.emplace_back(group_, cm::SocketAddress{own, next.number()}, *this);
  servers_ = std::move(servers);
  state_ = State::listening;
}

// The card cannot carry a connection to a loopback address, so its own address is used instead.
Result<cm::Path> Endpoint::find_path(wire::Address& peer) const {
  const Addressing& addressing = group_.adapter.port.settings;
  if (const Subnet* own = addressing.subnet_for(peer); own != nullptr && cm::is_wildcard(peer))
    peer = own->address;
  auto path = addressing.path_to(peer);
  if (path && !peer.is_unicast()) return fail(EOPNOTSUPP, "iWARP has no multicast");
  return path;
}

// TCP identifies a connection by its ports, so the source port must really be bound.
Result<uint16_t> Endpoint::choose_port(const cm::Path& path) {
  return port_.bind({path.source_ip}).map([this] { return port_.number(); });
}

void Endpoint::on_resolved(const cm::Path& path, uint32_t /*peer_scope*/) {
  local_.ip = path.source_ip;
  state_ = State::resolved;
}

// FW_RI_INIT_WR needs the QP itself, even if the caller gave only its number.
Result<Qp*> Endpoint::qp_for(const rdmapmd_cm_param& param) const {
  const auto found = group_.qps.find(param.conn.qp_num);
  if (found == group_.qps.end() || !found->second->is_free())
    return fail(EINVAL, "an iWARP connection needs a QP of its group that is in RESET or INIT");
  group_.adapter.hca.chip.throw_if_failed();
  return check_private_data(param.conn.private_data_len).map([&] { return found->second; });
}

Result<> Endpoint::connect(const rdmapmd_cm_param& param) {
  RDMAPMD_TRY(require_state(State::resolved, "connect"));
  auto own_qp = qp_for(param);
  RDMAPMD_TRY(own_qp);
  const auto* bytes = static_cast<const uint8_t*>(param.conn.private_data);
  const MpaFrame request{.ird = param.conn.responder_resources,
                         .ord = std::max<uint16_t>(param.conn.initiator_depth, 1),
                         .rtr = MpaFrame::Rtr::read,
                         .private_data = {bytes, bytes + param.conn.private_data_len}};
  const int tries = 1 + (param.cm_retries != 0 ? param.cm_retries : cm::Agent::kMaxRetries);
  Rollback state([this] { state_ = State::resolved, connection_ = nullptr; });
  state_ = State::conn_sent;
  group_.connections.add({.local = local_, .peer = peer_, .traffic_class = param.traffic_class},
                         [&](Connection& connection) {
                           (connection_ = &connection)->time_wait = time_wait_of(param);
                           connection.open(*this, **own_qp, request,
                                           tries * cm::time_of(cm::Agent::kResponseTimeout), port_.claim());
                         });
  state.cancel();
  return {};
}

Result<MpaFrame> Endpoint::make_reply(std::span<const uint8_t> private_data) const {
  RDMAPMD_TRY(check_private_data(private_data.size()));
  const MpaFrame& request = connection_->peer_frame();
  return MpaFrame{.revision = request.revision,
                  .is_enhanced = request.is_enhanced,
                  .rtr = request.rtr,
                  .private_data = {private_data.begin(), private_data.end()}};
}

// This waits until the QP is in RDMA mode, so that the caller can post at once.
Result<> Endpoint::accept(const rdmapmd_cm_param& param) {
  RDMAPMD_TRY(require_state(State::conn_recv, "accept"));
  auto own_qp = qp_for(param);
  RDMAPMD_TRY(own_qp);
  MpaFrame reply =
      *make_reply({static_cast<const uint8_t*>(param.conn.private_data), param.conn.private_data_len});
  reply.ird = std::max<uint16_t>(param.conn.responder_resources, 1);
  reply.ord = std::min<uint16_t>(param.conn.initiator_depth,
                                 reply.is_enhanced ? connection_->peer_frame().ird : UINT16_MAX);
  connection_->time_wait = time_wait_of(param);
  state_ = State::accepting;
  connection_->accept(**own_qp, std::move(reply));
  group_.await([this] { return state_ != State::accepting; });
  return {};
}

// MPA has no field for a reason, so `reason` is not sent.
Result<> Endpoint::reject(uint16_t /*reason*/, std::span<const uint8_t> private_data) {
  RDMAPMD_TRY(require_state(State::conn_recv, "reject"));
  return make_reply(private_data).map([this](MpaFrame reply) {
    reply.rejects = true;
    state_ = State::finished;
    connection_->reject(std::move(reply));
  });
}

Result<> Endpoint::hand_over(rdmapmd::Group& target) {
  RDMAPMD_TRY(require_state(State::conn_recv, "be handed over"));
  if (connection_->is_ending()) return fail(ECONNRESET, "the peer has given up its request");
  group_.adapter.hca.chip.throw_if_failed();
  const auto arrive = [request = connection_->request(), own_context = context,
                       target_use = std::make_shared<Use>(&target.users)](rdmapmd::Group& own) {
    auto& owner = static_cast<Group&>(own);
    auto endpoint = std::make_unique<Endpoint>(owner, own_context);
    Connection& connection =
        owner.connections.add(request.path, [&](Connection& made) { made.take_over(*endpoint, request); });
    endpoint.release()->raise_connect_request(connection);
    if (owner.has_failed()) connection.on_device_failure();
  };
  group_.connections.move(*connection_, static_cast<Group&>(target), arrive);
  connection_ = nullptr;
  state_ = State::finished;
  return {};
}

// accept() has already waited for the connection to be established.
Result<> Endpoint::notify_established() {
  RDMAPMD_TRY(require_state(State::established, "be established"));
  return already_established();
}

Result<> Endpoint::disconnect() {
  if (state_ < State::established) return fail(EINVAL, "the endpoint has no connection");
  if (connection_ == nullptr) return {};
  connection_->close();
  group_.await([this] { return connection_ == nullptr || !connection_->has_qp(); });
  return {};
}

// Only INIT has attributes. The connection itself moves the QP to RTS.
Result<int> Endpoint::qp_attributes(ibv_qp_attr& attributes) const {
  attributes = {.qp_state = attributes.qp_state,
                .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
                .port_num = 1};
  return attributes.qp_state == IBV_QPS_INIT ? required_attributes(IBV_QPT_RC, IBV_QPS_INIT) : 0;
}

rdma_addr Endpoint::addresses() const {
  rdma_addr found{};
  if (local_.port != 0) found.src_storage = local_.to_storage();
  if (state_ > State::listening) found.dst_storage = peer_.to_storage();
  found.addr.ibaddr = {local_.ip.gid(), peer_.ip.gid(), 0xffff};
  return found;
}

bool Endpoint::has_room() const { return backlog_length() + awaiting_mpa_count_.count() < backlog_; }

void Endpoint::on_syn(Connection& connection, uint32_t tid) {
  awaiting_mpa_.push_back(connection);
  connection.in_backlog.emplace(&awaiting_mpa_count_);
  connection.accept_syn(*this, tid);
}

Endpoint* Endpoint::on_request(Connection& connection) {
  auto* request = new Endpoint(group_, context);
  request->join_backlog(*this);
  request->raise_connect_request(connection);
  return request;
}

void Endpoint::raise_connect_request(Connection& connection) {
  connection_ = &connection;
  local_ = connection.path.local;
  peer_ = connection.path.peer;
  state_ = State::conn_recv;
  raise(RDMA_CM_EVENT_CONNECT_REQUEST, 0, true);
}

void Endpoint::on_established() {
  raise(RDMA_CM_EVENT_ESTABLISHED, 0, std::exchange(state_, State::established) == State::conn_sent);
}

void Endpoint::on_ended(int cause) {
  if (state_ >= State::disconnected) return;
  const State was =
      std::exchange(state_, state_ == State::established ? State::disconnected : State::finished);
  const bool refused = cause == 0 || cause == ECONNRESET || cause == ECONNREFUSED;
  if (was == State::established)
    raise(RDMA_CM_EVENT_DISCONNECTED, -cause);
  else if (refused)
    raise(RDMA_CM_EVENT_REJECTED,
          cause == ECONNREFUSED && !connection_->peer_frame().rejects ? kRejInvalidServiceId
                                                                      : kRejConsumerDefined,
          was == State::conn_sent);
  else
    raise(
        cause == ETIMEDOUT || cause == EHOSTUNREACH ? RDMA_CM_EVENT_UNREACHABLE : RDMA_CM_EVENT_CONNECT_ERROR,
        -cause);
}

void Endpoint::on_time_wait_over() {
  connection_ = nullptr;
  if (state_ == State::disconnected) raise(RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

// A peer with MPA revision 1 sends no IRD or ORD, so the event reports the device's maximum.
void Endpoint::raise(rdma_cm_event_type type, int status, bool with_conn_param) {
  rdmapmd_cm_event event{.type = type, .status = status, .cm = this, .qp_type = IBV_QPT_RC};
  if (!with_conn_param) return Cm::raise(event);
  const MpaFrame& frame = connection_->peer_frame();
  const auto bounded = [&](int reads) {
    return static_cast<uint8_t>(
        std::min(frame.is_enhanced ? reads : INT_MAX, group.device.info.attr.max_qp_rd_atom));
  };
  event.conn = {.private_data_len = static_cast<uint8_t>(frame.private_data.size()),
                .responder_resources = bounded(frame.ord),
                .initiator_depth = bounded(frame.ird)};
  std::ranges::copy(frame.private_data, event.private_data);
  Cm::raise(event);
}

}  // namespace rdmapmd::cxgb4
