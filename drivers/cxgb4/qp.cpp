#include "cxgb4/qp.h"

#include "cxgb4/memory.h"
#include "rdmadev/tracepoints/emit.h"

namespace rdmapmd::cxgb4 {

namespace {

bool is_stag_error(CqeStatus status) {
  return status >= CqeStatus::stag && status <= CqeStatus::invalidate_mr_with_mw;
}

bool is_for_rqe(const Cqe& cqe) { return !cqe.is_sq() && cqe.opcode() >= RiOpcode::send; }

// The status of the local WR that caused the error, or nothing if only the peer caused it.
std::optional<ibv_wc_status> status_of(const Cqe& error) {
  const bool is_peers_access = error.opcode() == (error.is_sq() ? RiOpcode::read_response : RiOpcode::write);
  if (is_peers_access || (!error.is_sq() && error.opcode() == RiOpcode::read)) return std::nullopt;
  if (is_stag_error(error.status())) return IBV_WC_LOC_PROT_ERR;
  if (error.is_sq()) return IBV_WC_LOC_QP_OP_ERR;
  return is_for_rqe(error) && error.status() == CqeStatus::pdu_length ? std::optional(IBV_WC_LOC_LEN_ERR)
                                                                      : std::nullopt;
}

const char* cause_of(CqeStatus status) {
  switch (status) {
    case CqeStatus::stag: return "no memory region has that key";
    case CqeStatus::pdid:
    case CqeStatus::qpid: return "the key belongs to another PD or QP";
    case CqeStatus::access: return "the key's memory region does not allow this access";
    case CqeStatus::wrap:
    case CqeStatus::bound: return "the range is outside the key's memory region";
    case CqeStatus::out_of_rqe: return "no receive WR is posted, and iWARP has no RNR retry";
    case CqeStatus::pdu_length: return "the message is longer than its receive WR";
    case CqeStatus::crc: return "an FPDU has a wrong CRC";
    default: return "the card reports an error";
  }
}

// The layer and error type, and the error code, of the TERMINATE (RFC 5040, 4.8; Linux: build_term_codes).
std::array<uint8_t, 2> terminate_codes(const Cqe& error) {
  constexpr uint8_t kRdmapRemoteProtection = 0x01, kDdpUntagged = 0x12, kLlp = 0x20;
  if (status_of(error) && error.status() != CqeStatus::pdu_length) return {};  // local catastrophic error
  switch (error.status()) {
    case CqeStatus::stag: return {kRdmapRemoteProtection, 0};
    case CqeStatus::bound: return {kRdmapRemoteProtection, 1};
    case CqeStatus::access: return {kRdmapRemoteProtection, 2};
    case CqeStatus::pdid:
    case CqeStatus::qpid: return {kRdmapRemoteProtection, 3};
    case CqeStatus::wrap: return {kRdmapRemoteProtection, 4};
    case CqeStatus::out_of_rqe: return {kDdpUntagged, 2};
    case CqeStatus::msn: return {kDdpUntagged, 3};
    case CqeStatus::pdu_length: return {kDdpUntagged, 5};
    case CqeStatus::crc: return {kLlp, 2};
    default: return {};
  }
}

}  // namespace

Qp::Qp(Group& owner, rdmapmd_qp_init& init)
    : QpNumber{Allocation(owner.adapter.hca.qids)},
      rdmapmd::Qp(owner, init, static_cast<uint32_t>(own_number.start())),
      srq(static_cast<Srq*>(init.srq)),
      group_(owner),
      send_cq_(*static_cast<Cq*>(init.send_cq)),
      receive_cq_(*static_cast<Cq*>(init.recv_cq)),
      pd_(Pd::number_of(init.pd)),
      sq_(owner, *this, send_cq_, init.cap, init.sq_sig_all != 0) {
  if (srq == nullptr) rq_.emplace(owner.adapter.hca, init.cap);
  attributes.cap = init.cap;
  if (srq != nullptr) completed_while_stopping_.resize(srq->capacity() + 1);
  reserve_software_cqes();
  Rollback listed([&, position = owner.qps.emplace(number, this).first] { owner.qps.erase(position); });
  init_queues();
  listed.cancel();
  owner.qps_by_number[number] = this;
  send_cq_.wq_capacity += attributes.cap.max_send_wr;
  receive_cq_.wq_capacity += rq_capacity();
}

Qp::~Qp() {
  if (connection != nullptr) connection->close();
  stop();
  discard_completions();
  group_.qps.erase(number);
  group_.qps_by_number[number] = nullptr;
  send_cq_.wq_capacity -= attributes.cap.max_send_wr;
  receive_cq_.wq_capacity -= rq_capacity();
}

void Qp::reserve_software_cqes() {
  const size_t more = attributes.cap.max_send_wr + rq_capacity() + group_.srq_capacity;
  for (Cq* cq : {&send_cq_, &receive_cq_}) cq->software_cq.reserve(cq->wq_capacity + more);
}

void Qp::init_queues() {
  group_.adapter.control.write_resource(sq_.reset(number));
  if (rq_) group_.adapter.control.write_resource(rq_->reset(receive_cq_.number()));
}

Posted Qp::post_send(std::span<const ibv_send_wr> wrs, unsigned flags) {
  if (state_ < IBV_QPS_RTS) return {0, EINVAL};
  const Posted posted = sq_.post(wrs, flags, ord_ != 0 || state_ == IBV_QPS_ERR);
  if (state_ == IBV_QPS_ERR) [[unlikely]]
    sq_.flush();
  if ((flags & RDMAPMD_MORE) == 0) group_.flush();
  return posted;
}

Posted Qp::post_receive(std::span<const ibv_recv_wr> wrs) {
  if (!rq_ || state_ == IBV_QPS_RESET) return {0, EINVAL};
  const Posted posted = rq_->post(wrs, state_ != IBV_QPS_ERR);
  if (state_ == IBV_QPS_ERR) [[unlikely]]
    flush_receives(IBV_WC_WR_FLUSH_ERR);
  return posted;
}

Result<> Qp::modify(const ibv_qp_attr& next, int /*mask*/) {
  if (next.qp_state == IBV_QPS_RTR || next.qp_state == IBV_QPS_SQD)
    return fail(EOPNOTSUPP, "an iWARP QP has no state RTR or SQD: connect it with the connection manager");
  if (next.qp_state == IBV_QPS_INIT) state_ = IBV_QPS_INIT;
  if (next.qp_state != IBV_QPS_ERR && (next.qp_state != IBV_QPS_RESET || state_ == IBV_QPS_RESET)) return {};
  resetting_ = next.qp_state == IBV_QPS_RESET;
  if (connection != nullptr) connection->abort();
  stop();
  if (!std::exchange(resetting_, false)) return {};
  discard_completions();
  init_queues();
  state_ = IBV_QPS_RESET;
  next_msn_ = 1;
  ord_ = ird_ = 0;
  error_cqe_.reset();
  return {};
}

Result<> Qp::refresh(ibv_qp_attr& current) {
  group_.collect_notifications();
  current.qp_state = state_;
  current.max_rd_atomic = ord_;
  current.max_dest_rd_atomic = ird_;
  return {};
}

void Qp::stop() {
  group_.await([this] { return connection == nullptr; });
  on_stopped(0);
}

void Qp::discard_completions() {
  for (Cq* cq : {&send_cq_, &receive_cq_})
    cq->software_cq.remove(*this, [this](const SoftwareCqe& sw_cqe) {
      if (!sw_cqe.is_sq && srq != nullptr) srq->discard(sw_cqe.index);
    });
}

void Qp::process_cqe(const Cqe& cqe) {
  using enum RiOpcode;
  const RiOpcode opcode = cqe.opcode();
  if (state_ == IBV_QPS_ERR || state_ == IBV_QPS_RESET || opcode == terminate) return;
  if (cqe.status() != CqeStatus::success) return on_failed_cqe(cqe);
  if (cqe.is_sq()) return sq_.on_completion(cqe.sq_index());
  if (opcode == read_response) return cqe.stag != kRtrStag ? sq_.on_read_response() : void();
  const auto slot = report_receive(cqe);
  if (!slot) return on_failed_cqe({.header = cqe.header | uint32_t{fmt::underlying(CqeStatus::msn)} << 5});
  ++next_msn_;
  ibv_wc wc{.opcode = opcode == write_immediate ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
            .byte_len = cqe.length};
  if (opcode == write_immediate)
    std::tie(wc.wc_flags, wc.imm_data) = std::pair(IBV_WC_WITH_IMM, std::bit_cast<uint32_t>(cqe.immediate));
  if (opcode == send_with_inv || opcode == send_with_se_inv)
    std::tie(wc.wc_flags, wc.invalidated_rkey) = std::pair(IBV_WC_WITH_INV, uint32_t{cqe.stag});
  if (!fast_path_ && srq != nullptr) completed_while_stopping_[*slot] = true;
  receive_cq_.add({this, false, *slot, wc});
}

ibv_wc Qp::retire(const SoftwareCqe& sw_cqe) {
  ibv_wc wc = sw_cqe.wc;
  wc.qp_num = number;
  if (sw_cqe.is_sq)
    sq_.retire(sw_cqe.index, wc);
  else
    retire_receive(sw_cqe.index, wc);
  return wc;
}

void Qp::on_overrun(const Cq& cq) {
  if ((&cq != &send_cq_ && &cq != &receive_cq_) || state_ != IBV_QPS_RTS) return;
  set_error([] { return "a work queue: a CQ has overrun"; });
  events.raise(IBV_EVENT_QP_FATAL);
  abort();
}

void Qp::on_failed_cqe(const Cqe& cqe) {
  if (connection == nullptr || error_cqe_) return;
  error_cqe_ = cqe;
  rdmadev_trace_qp_failure(number, fmt::underlying(cqe.status()), 0, 0, 0);
  set_error([&] {
    return fmt::format("{}: {}, which is the card's status {:#x}",
                       status_of(cqe) ? "a WR" : "the peer's request", cause_of(cqe.status()),
                       fmt::underlying(cqe.status()));
  });
  if (cqe.status() == CqeStatus::rqe_address_bound && srq != nullptr) return srq->on_error(), abort();
  if (cqe.status() == CqeStatus::out_of_rqe) group_.stats.add(Stat::rx_no_receive);
  if (!status_of(cqe))
    events.raise(is_stag_error(cqe.status()) ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_FATAL);
  connection->terminate(terminate_codes(cqe));
}

void Qp::abort() {
  if (connection != nullptr)
    connection->abort();
  else
    on_stopped(0);
}

void Qp::fill_ri_init(RiInit& init) const {
  init.pd = pd_;
  init.qp = init.sq_eqid = number;
  init.send_cq = send_cq_.number();
  init.receive_cq = receive_cq_.number();
  if (rq_)
    rq_->fill_ri_init(init);
  else
    init.rq_eqid = RiInit::kSrq | srq->number();
}

void Qp::on_started(uint8_t ord, uint8_t ird) {
  state_ = IBV_QPS_RTS;
  fast_path_ = true;
  ord_ = ord;
  ird_ = ird;
  std::fill(completed_while_stopping_.begin(), completed_while_stopping_.end(), false);
}

void Qp::on_stopped(uint32_t srq_index) {
  connection = nullptr;
  fast_path_ = false;
  if (state_ == IBV_QPS_ERR || state_ == IBV_QPS_RESET) return;
  send_cq_.drain();
  receive_cq_.drain();
  if (std::exchange(state_, IBV_QPS_ERR) == IBV_QPS_ERR) return;
  const ibv_wc_status status =
      (error_cqe_ ? status_of(*error_cqe_) : std::nullopt).value_or(IBV_WC_WR_FLUSH_ERR);
  const bool is_rqe_error = status != IBV_WC_WR_FLUSH_ERR && is_for_rqe(*error_cqe_);
  if (status == IBV_WC_WR_FLUSH_ERR || is_rqe_error)
    sq_.flush();
  else
    sq_.flush(error_cqe_->is_sq() ? error_cqe_->sq_index() : sq_.oldest_read(), status);
  if (srq == nullptr) return flush_receives(is_rqe_error ? status : IBV_WC_WR_FLUSH_ERR);
  if (const auto slot = srq->slot_of(srq_index);
      slot && !completed_while_stopping_[*slot] && srq->report(srq_index))
    receive_cq_.add(
        {this, false, *slot, {.status = is_rqe_error ? status : IBV_WC_WR_FLUSH_ERR, .opcode = IBV_WC_RECV}});
  if (!resetting_) events.raise(IBV_EVENT_QP_LAST_WQE_REACHED);
}

void Qp::flush_receives(ibv_wc_status first) {
  for (; rq_->report(); first = IBV_WC_WR_FLUSH_ERR)
    receive_cq_.add({this, false, 0, {.status = first, .opcode = IBV_WC_RECV}});
}

}  // namespace rdmapmd::cxgb4
