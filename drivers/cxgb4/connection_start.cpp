// A connection's set-up: the L2T entry, the TCP handshake, the MPA exchange and the change to RDMA mode.
#include "cxgb4/base/log.h"
#include "cxgb4/endpoint.h"
#include "cxgb4/qp.h"

namespace rdmapmd::cxgb4 {

namespace {

constexpr std::chrono::seconds kMpaTimeout(60);

// The ready-to-receive message is a read or a write of zero bytes (Linux: build_rtr_msg).
void write_rtr_wqe(RiInit& init, MpaFrame::Rtr rtr) {
  uint8_t* wqe = init.rtr_wqe.data();
  if (rtr == MpaFrame::Rtr::read)
    view<ReadWqe>(wqe) = {.header = {FW_RI_RDMA_READ_WR, 0, 0, 3},
                          .stag_sink = kRtrStag,
                          .to_sink = 1,
                          .stag_src = kRtrStag,
                          .to_src = 1};
  if (rtr == MpaFrame::Rtr::write)
    view<SendWriteWqe>(wqe) = {.header = {FW_RI_RDMA_WRITE_WR, 0, 0, 3},
                               .stag_sink = kRtrStag,
                               .to_sink = 1,
                               .data = {DataHeader::kInline}};
}

}  // namespace

Connection::Connection(ConnectionTable& owner, const Offload::Path& own_path)
    : path(own_path),
      owner_(owner),
      offload_(owner.offload),
      awaiting_l2t_(*this, owner.awaiting_l2t),
      l2t_(owner.group.adapter.network.l2t_entry_for(path.peer.ip)) {
  path.l2t_index = static_cast<uint32_t>(l2t_->index.start());
}

void Connection::open(Endpoint& own, Qp& qp, MpaFrame request, Time timeout,
                      std::shared_ptr<const void> port) {
  atid_.emplace(owner_.atids);
  owner_.by_atid[static_cast<uint32_t>(atid_->start())] = this;
  is_active_ = true;
  endpoint_ = &own;
  local_mpa_ = std::move(request);
  port_ = std::move(port);
  (qp_ = &qp)->join(*this);
  start_timer(timeout);
  resume();
}

void Connection::accept_syn(Endpoint& listener, uint32_t tid) {
  owner_.by_tid[tid] = this;
  tid_ = tid;
  listener_ = &listener;
  half_open_.emplace(&owner_.half_open);
  start_timer(kMpaTimeout);
  resume();
}

void Connection::take_over(Endpoint& own, const Request& request) {
  peer_mpa_ = request.frame;
  owner_.by_tid[request.tid] = this;
  tid_ = request.tid;
  endpoint_ = &own;
  tcp_ = request.tcp;
  half_open_.emplace(&owner_.half_open);
  state_ = State::mpa_req_rcvd;
  needs_flowc_ = true;
  owner_.set_timer(*this, request.deadline);
}

void Connection::detach() {
  owner_.by_tid.erase(*std::exchange(tid_, std::nullopt));
  endpoint_ = nullptr;
  finish();
}

void Connection::resume() {
  if (state_ != State::resolving) return;
  if (!l2t_->is_ready) {
    if (l2t_->neighbour->state().failed) return abort(EHOSTUNREACH);
    return owner_.awaiting_l2t.push_back(awaiting_l2t_);
  }
  state_ = State::connecting;
  if (is_active_)
    offload_.act_open(static_cast<uint32_t>(atid_->start()), path);
  else
    offload_.pass_accept(*tid_, path);
}

void Connection::on_act_open_rpl(const Message& message) {
  const uint8_t status = message.bytes[7];
  // The card allocates no TID if its TCAM has no room, or if the connection exists already.
  const bool has_no_tid =
      status <= CPL_ERR_TCAM_FULL || status == CPL_ERR_CONN_EXIST_SYNRECV || status == CPL_ERR_CONN_EXIST;
  if (!has_no_tid && owner_.by_tid.contains(message.id)) return owner_.on_duplicate_tid();
  if (!has_no_tid) tid_ = message.id;
  report_end(status == CPL_ERR_CONN_RESET      ? ECONNREFUSED
             : status == CPL_ERR_CONN_TIMEDOUT ? ETIMEDOUT
             : status == CPL_ERR_ARP_MISS      ? EHOSTUNREACH
             : status <= CPL_ERR_TCAM_FULL     ? ENOMEM
                                               : EADDRINUSE);
  finish();
}

void Connection::on_established(const Message& message) {
  if (state_ != State::connecting) return;
  if (is_active_) {
    if (owner_.by_tid.contains(message.id)) return owner_.on_duplicate_tid();
    auto entry = owner_.by_atid.extract(static_cast<uint32_t>(atid_->start()));
    tid_ = entry.key() = message.id;
    owner_.by_tid.insert(std::move(entry));
    atid_.reset();
  }
  // These are snd_isn, rcv_isn and tcp_opt of Linux's struct cpl_act_establish.
  tcp_ = {message.field<Be32, 16>(), message.field<Be32, 20>(), message.field<Be16, 14>()};
  state_ = State::mpa_wait;
  if (is_aborting()) return;
  needs_flowc_ = true;
  if (is_active_) send(local_mpa_);
}

// The FLOWC fixes the IQ for the firmware's replies, so it is put off until the connection can no longer be
// handed to another group.
void Connection::send_flowc() {
  if (std::exchange(needs_flowc_, false)) offload_.send_flowc(*tid_, path, tcp_);
}

void Connection::send(const MpaFrame& frame) {
  send_flowc();
  MpaFrame::Buffer buffer{};
  const std::span bytes = frame.encode(!is_active_, buffer);
  tcp_.snd_seq += static_cast<uint32_t>(bytes.size());
  offload_.send(*tid_, bytes);
}

// Until both ends are in RDMA mode, the peer may send nothing but its MPA frame.
void Connection::on_data(std::span<const uint8_t> bytes) {
  if (is_ending()) return;
  if (state_ != State::mpa_wait) return abort(EPROTO);
  offload_.return_rx_credits(*tid_, static_cast<uint32_t>(bytes.size()));
  tcp_.rcv_seq += static_cast<uint32_t>(bytes.size());
  mpa_bytes_.insert(mpa_bytes_.end(), bytes.begin(), bytes.end());
  auto frame = MpaFrame::parse(mpa_bytes_, is_active_);
  if (!frame) {
    kLog(RTE_LOG_WARNING, "the connection with {} ends: {}", to_text(path.peer.ip), frame.error().message);
    return abort(EPROTO);
  }
  if (!*frame) return;
  peer_mpa_ = std::move(**frame);
  if (is_active_) return on_mpa_reply();
  endpoint_ = std::exchange(listener_, nullptr)->on_request(*this);
  state_ = State::mpa_req_rcvd;
  in_backlog.reset();
  unlink();
}

// Our ORD must not exceed the peer's IRD, and our IRD must cover its ORD.
void Connection::on_mpa_reply() {
  state_ = State::mpa_done;
  if (peer_mpa_.rejects) return abort(ECONNREFUSED);
  local_mpa_.rtr = peer_mpa_.rtr;
  if (peer_mpa_.is_enhanced) {
    local_mpa_.ord = std::min(local_mpa_.ord, peer_mpa_.ird);
    local_mpa_.ird = peer_mpa_.ord;
  }
  const bool cannot_send_rtr = local_mpa_.rtr == MpaFrame::Rtr::read && local_mpa_.ord == 0;
  if (cannot_send_rtr || local_mpa_.ird > owner_.group.device.info.attr.max_qp_rd_atom) return abort(EPROTO);
  start_rdma();
}

void Connection::accept(Qp& qp, MpaFrame reply) {
  local_mpa_ = std::move(reply);
  state_ = State::mpa_done;
  (qp_ = &qp)->join(*this);
  start_rdma();
}

void Connection::reject(MpaFrame reply) {
  state_ = State::mpa_done;
  send(reply);
  close();
}

// Reserves the connection's IRD from the card's total, as Linux's alloc_ird does.
bool Connection::take_ird() {
  std::atomic<uint32_t>& free_ird = owner_.group.adapter.hca.free_ird;
  for (uint32_t left = free_ird; left >= local_mpa_.ird;) {
    if (!free_ird.compare_exchange_weak(left, left - local_mpa_.ird)) continue;
    ird_taken_ = local_mpa_.ird;
    return true;
  }
  kLog(RTE_LOG_WARNING, "the connection with {} ends: the card has no room for {} more incoming reads",
       to_text(path.peer.ip), local_mpa_.ird);
  return false;
}

void Connection::start_rdma() {
  using enum MpaFrame::Rtr;
  if (!take_ird()) return abort(ENOMEM);
  constexpr uint8_t kReadWriteAndBind = 7;
  const uint8_t rtr = local_mpa_.rtr == read    ? RiInit::kRtrRead
                      : local_mpa_.rtr == write ? RiInit::kRtrWrite
                                                : RiInit::kRtrDisabled;
  RiInit init{.initiator_and_p2p_type = static_cast<uint8_t>((is_active_ ? RiInit::kInitiator : 0) | rtr),
              .mpa_attrs = static_cast<uint8_t>(RiInit::kIetf | RiInit::kCrc |
                                                (peer_mpa_.wants_markers ? RiInit::kTxMarkers : 0)),
              .qp_caps = kReadWriteAndBind,
              .ord = local_mpa_.ord,
              .ird = local_mpa_.ird,
              .snd_seq = tcp_.snd_seq,
              .rcv_seq = tcp_.rcv_seq};
  qp_->fill_ri_init(init);
  if (is_active_) write_rtr_wqe(init, local_mpa_.rtr);
  send_flowc();
  offload_.ri_init(*tid_, init);
  rdma_ = Rdma::starting;
}

// The responder enters RDMA mode before it sends the MPA reply, which allows the initiator to send FPDUs.
void Connection::on_rdma_started(int status) {
  rdma_ = status == 0 ? Rdma::on : Rdma::off;
  if (status != 0) return abort(status);
  if (is_ending()) return;
  if (!is_active_) send(local_mpa_);
  owner_.set_timer(*this, Time::max());
  half_open_.reset();
  qp_->on_started(static_cast<uint8_t>(local_mpa_.ord), static_cast<uint8_t>(local_mpa_.ird));
  if (endpoint_ != nullptr) endpoint_->on_established();
}

}  // namespace rdmapmd::cxgb4
