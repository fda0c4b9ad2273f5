// How a connection begins: the route, the handshake, the MPA exchange and the change to RDMA.
#include "cxgb4/base/log.h"
#include "cxgb4/endpoint.h"
#include "cxgb4/qp.h"

namespace rdmapmd::cxgb4 {

namespace {

constexpr std::chrono::seconds kPassivePatience(60);

void write_first_request(RdmaMode& mode, MpaFrame::Readiness readiness) {
  uint8_t* place = mode.first_request.data();
  if (readiness == MpaFrame::Readiness::read)
    view<ReadRequest>(place) = {.head = {WorkHead::kRead, 0, 0, 3},
                                .local_key = kReadinessKey,
                                .local_address = 1,
                                .remote_key = kReadinessKey,
                                .remote_address = 1};
  if (readiness == MpaFrame::Readiness::write)
    view<Transfer>(place) = {.head = {WorkHead::kWrite, 0, 0, 3},
                             .remote_key = kReadinessKey,
                             .remote_address = 1,
                             .data = {DataHead::kInline}};
}

}  // namespace

Connection::Connection(Connections& owner, const Offload::Path& own_path)
    : path(own_path),
      owner_(owner),
      offload_(owner.offload),
      awaiting_route_(*this, owner.awaiting_routes),
      route_(owner.group.adapter.network.route_to(path.peer.ip)) {
  path.route = static_cast<uint32_t>(route_->index.start());
}

void Connection::open(Endpoint& own, Qp& qp, MpaFrame request, Time patience,
                      std::shared_ptr<const void> port) {
  attempt_.emplace(owner_.attempts);
  owner_.by_attempt[static_cast<uint32_t>(attempt_->start())] = this;
  is_active_ = true;
  endpoint_ = &own;
  ours_ = std::move(request);
  port_ = std::move(port);
  (qp_ = &qp)->join(*this);
  wait_at_most(patience);
  resume();
}

void Connection::answer_syn(Endpoint& listener, uint32_t tid) {
  owner_.by_tid[tid] = this;
  tid_ = tid;
  listener_ = &listener;
  half_open_.emplace(&owner_.half_open);
  wait_at_most(kPassivePatience);
  resume();
}

void Connection::take_over(Endpoint& own, const Request& request) {
  theirs_ = request.frame;
  owner_.by_tid[request.tid] = this;
  tid_ = request.tid;
  endpoint_ = &own;
  flow_ = request.flow;
  half_open_.emplace(&owner_.half_open);
  phase_ = Phase::asked;
  is_undescribed_ = true;
  owner_.set_timer(*this, request.deadline);
}

void Connection::give_up() {
  owner_.by_tid.erase(*std::exchange(tid_, std::nullopt));
  endpoint_ = nullptr;
  finish();
}

void Connection::resume() {
  if (phase_ != Phase::routing) return;
  if (!route_->is_ready) {
    if (route_->neighbour->state().failed) return abort(EHOSTUNREACH);
    return owner_.awaiting_routes.push_back(awaiting_route_);
  }
  phase_ = Phase::shaking_hands;
  if (is_active_)
    offload_.open(static_cast<uint32_t>(attempt_->start()), path);
  else
    offload_.accept(*tid_, path);
}

void Connection::on_open_failed(const Message& message) {
  constexpr uint8_t kReset = 0x14, kTimedOut = 0x1e, kNoNeighbour = 0x17;
  const uint8_t status = message.bytes[7];
  // The card had no room for it, or knows these addresses already.
  const bool has_no_tid = status <= 3 || status == 0x15 || status == 0x16;
  if (!has_no_tid && owner_.by_tid.contains(message.id)) return owner_.on_double_tid();
  if (!has_no_tid) tid_ = message.id;
  report_end(status == kReset         ? ECONNREFUSED
             : status == kTimedOut    ? ETIMEDOUT
             : status == kNoNeighbour ? EHOSTUNREACH
             : status <= 3            ? ENOMEM
                                      : EADDRINUSE);
  finish();
}

void Connection::on_established(const Message& message) {
  if (phase_ != Phase::shaking_hands) return;
  if (is_active_) {
    if (owner_.by_tid.contains(message.id)) return owner_.on_double_tid();
    auto entry = owner_.by_attempt.extract(static_cast<uint32_t>(attempt_->start()));
    tid_ = entry.key() = message.id;
    owner_.by_tid.insert(std::move(entry));
    attempt_.reset();
  }
  flow_ = {message.at<Be32>(16), message.at<Be32>(20), message.at<Be16>(14)};
  phase_ = Phase::exchanging;
  if (is_aborting()) return;
  is_undescribed_ = true;
  if (is_active_) send(ours_);
}

// It names the queue for the firmware's replies once and for all, so it waits until the group is certain.
void Connection::describe() {
  if (std::exchange(is_undescribed_, false)) offload_.describe(*tid_, path, flow_);
}

void Connection::send(const MpaFrame& frame) {
  describe();
  MpaFrame::Room room{};
  const std::span bytes = frame.encode(!is_active_, room);
  flow_.send_sequence += static_cast<uint32_t>(bytes.size());
  offload_.send(*tid_, bytes);
}

// Before both ends are in RDMA mode, a peer may send nothing but its frame.
void Connection::on_data(std::span<const uint8_t> bytes) {
  if (is_ending()) return;
  if (phase_ != Phase::exchanging) return abort(EPROTO);
  offload_.give_credits(*tid_, static_cast<uint32_t>(bytes.size()));
  flow_.receive_sequence += static_cast<uint32_t>(bytes.size());
  arrived_.insert(arrived_.end(), bytes.begin(), bytes.end());
  auto frame = MpaFrame::parse(arrived_, is_active_);
  if (!frame) {
    kLog(RTE_LOG_WARNING, "the connection with {} ends: {}", to_text(path.peer.ip), frame.error().message);
    return abort(EPROTO);
  }
  if (!*frame) return;
  theirs_ = std::move(**frame);
  if (is_active_) return on_reply();
  endpoint_ = std::exchange(listener_, nullptr)->on_request(*this);
  phase_ = Phase::asked;
  in_backlog.reset();
  unlink();
}

void Connection::on_reply() {
  phase_ = Phase::agreed;
  if (theirs_.rejects) return abort(ECONNREFUSED);
  ours_.readiness = theirs_.readiness;
  if (theirs_.has_terms) {
    ours_.reads_out = std::min(ours_.reads_out, theirs_.reads_in);
    ours_.reads_in = theirs_.reads_out;
  }
  const bool cannot_begin = ours_.readiness == MpaFrame::Readiness::read && ours_.reads_out == 0;
  if (cannot_begin || ours_.reads_in > owner_.group.device.info.attr.max_qp_rd_atom) return abort(EPROTO);
  start_rdma();
}

void Connection::accept(Qp& qp, MpaFrame reply) {
  ours_ = std::move(reply);
  phase_ = Phase::agreed;
  (qp_ = &qp)->join(*this);
  start_rdma();
}

void Connection::reject(MpaFrame reply) {
  phase_ = Phase::agreed;
  send(reply);
  close();
}

void Connection::start_rdma() {
  using enum MpaFrame::Readiness;
  constexpr uint8_t kReadsWritesAndBinds = 7;
  const uint8_t readiness = ours_.readiness == read    ? RdmaMode::kReadyByRead
                            : ours_.readiness == write ? RdmaMode::kReadyByWrite
                                                       : RdmaMode::kNoneReady;
  RdmaMode mode{
      .role_and_readiness = static_cast<uint8_t>((is_active_ ? RdmaMode::kInitiator : 0) | readiness),
      .framing = static_cast<uint8_t>(RdmaMode::kIetf | RdmaMode::kCrc |
                                      (theirs_.wants_markers ? RdmaMode::kSendsMarkers : 0)),
      .rights = kReadsWritesAndBinds,
      .reads_out = ours_.reads_out,
      .reads_in = ours_.reads_in,
      .send_sequence = flow_.send_sequence,
      .receive_sequence = flow_.receive_sequence};
  qp_->describe(mode);
  if (is_active_) write_first_request(mode, ours_.readiness);
  describe();
  offload_.start_rdma(*tid_, mode);
  rdma_ = Rdma::starting;
}

// A responder is in RDMA mode before its reply lets the initiator send.
void Connection::on_rdma_started(int status) {
  rdma_ = status == 0 ? Rdma::on : Rdma::off;
  if (status != 0) return abort(status);
  if (is_ending()) return;
  if (!is_active_) send(ours_);
  owner_.set_timer(*this, Time::max());
  half_open_.reset();
  qp_->on_started(static_cast<uint8_t>(ours_.reads_out), static_cast<uint8_t>(ours_.reads_in));
  if (endpoint_ != nullptr) endpoint_->on_established();
}

}  // namespace rdmapmd::cxgb4
