#include "cxgb4/qp.h"

#include "cxgb4/base/log.h"
#include "cxgb4/memory.h"

namespace rdmapmd::cxgb4 {

namespace {

bool is_about_a_key(Status status) { return status >= Status::key && status <= Status::key_with_window; }

bool is_of_receive(const Cqe& cqe) { return !cqe.is_of_send() && cqe.operation() >= Operation::send; }

// What the request that caused the fault completes with. Nothing if the peer alone caused it.
std::optional<ibv_wc_status> status_of(const Cqe& fault) {
  const bool is_peers =
      fault.operation() == (fault.is_of_send() ? Operation::read_response : Operation::write);
  if (is_peers || (!fault.is_of_send() && fault.operation() == Operation::read)) return std::nullopt;
  if (is_about_a_key(fault.status())) return IBV_WC_LOC_PROT_ERR;
  if (fault.is_of_send()) return IBV_WC_LOC_QP_OP_ERR;
  return is_of_receive(fault) && fault.status() == Status::too_long ? std::optional(IBV_WC_LOC_LEN_ERR)
                                                                    : std::nullopt;
}

// The layer and type of the error, and its code (RFC 5040, 4.8).
std::array<uint8_t, 2> reason_for(const Cqe& fault) {
  constexpr uint8_t kProtection = 0x01, kUntagged = 0x12, kFraming = 0x20;
  if (status_of(fault) && fault.status() != Status::too_long) return {};  // a local catastrophe
  switch (fault.status()) {
    case Status::key: return {kProtection, 0};
    case Status::bound: return {kProtection, 1};
    case Status::right: return {kProtection, 2};
    case Status::domain:
    case Status::other_qp: return {kProtection, 3};
    case Status::wrap: return {kProtection, 4};
    case Status::no_receive: return {kUntagged, 2};
    case Status::sequence: return {kUntagged, 3};
    case Status::too_long: return {kUntagged, 5};
    case Status::crc: return {kFraming, 2};
    default: return {};
  }
}

}  // namespace

Qp::Qp(Group& owner, rdmapmd_qp_init& init)
    : QpNumber{Number(owner.adapter.hca.queues)},
      rdmapmd::Qp(owner, init, static_cast<uint32_t>(own_number.start())),
      srq(static_cast<Srq*>(init.srq)),
      group_(owner),
      send_cq_(*static_cast<Cq*>(init.send_cq)),
      receive_cq_(*static_cast<Cq*>(init.recv_cq)),
      pd_(Pd::number_of(init.pd)),
      sends_(owner, *this, send_cq_, init.cap, init.sq_sig_all != 0) {
  if (srq == nullptr) receives_.emplace(owner.adapter.hca, init.cap);
  attributes.cap = init.cap;
  if (srq != nullptr) completed_while_stopping_.resize(srq->capacity() + 1);
  make_room_in_backlogs();
  Rollback listed([&, place = owner.qps.emplace(number, this).first] { owner.qps.erase(place); });
  make_queues();
  listed.cancel();
  owner.qps_by_number[number] = this;
  send_cq_.own_places += attributes.cap.max_send_wr;
  receive_cq_.own_places += receive_places();
}

Qp::~Qp() {
  if (connection != nullptr) connection->close();
  stop();
  forget_completions();
  group_.qps.erase(number);
  group_.qps_by_number[number] = nullptr;
  send_cq_.own_places -= attributes.cap.max_send_wr;
  receive_cq_.own_places -= receive_places();
}

void Qp::make_room_in_backlogs() {
  const size_t more = attributes.cap.max_send_wr + receive_places() + group_.srq_places;
  for (Cq* cq : {&send_cq_, &receive_cq_}) cq->backlog.reserve(cq->own_places + more);
}

void Qp::make_queues() {
  group_.adapter.control.change(sends_.describe(number));
  if (receives_) group_.adapter.control.change(receives_->describe(receive_cq_.number()));
}

Posted Qp::post_send(std::span<const ibv_send_wr> requests, unsigned flags) {
  if (state_ < IBV_QPS_RTS) return {0, EINVAL};
  const Posted posted = sends_.post(requests, flags, reads_out_ != 0 || state_ == IBV_QPS_ERR);
  if (state_ == IBV_QPS_ERR) [[unlikely]]
    sends_.flush();
  if ((flags & RDMAPMD_MORE) == 0) group_.flush();
  return posted;
}

Posted Qp::post_receive(std::span<const ibv_recv_wr> requests) {
  if (!receives_ || state_ == IBV_QPS_RESET) return {0, EINVAL};
  const Posted posted = receives_->post(requests, state_ != IBV_QPS_ERR);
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
  forget_completions();
  make_queues();
  state_ = IBV_QPS_RESET;
  next_sequence_ = 1;
  reads_out_ = reads_in_ = 0;
  fault_.reset();
  return {};
}

Result<> Qp::refresh(ibv_qp_attr& current) {
  group_.collect_notifications();
  current.qp_state = state_;
  current.max_rd_atomic = reads_out_;
  current.max_dest_rd_atomic = reads_in_;
  return {};
}

void Qp::stop() {
  group_.await([this] { return connection == nullptr; });
  on_stopped(0);
}

void Qp::forget_completions() {
  for (Cq* cq : {&send_cq_, &receive_cq_})
    cq->backlog.remove(*this, [this](const Done& done) {
      if (!done.is_of_send && srq != nullptr) srq->discard(done.index);
    });
}

void Qp::absorb(const Cqe& cqe) {
  using enum Operation;
  const Operation operation = cqe.operation();
  if (state_ == IBV_QPS_ERR || state_ == IBV_QPS_RESET || operation == terminate) return;
  if (cqe.status() != Status::success) return on_fault(cqe);
  if (cqe.is_of_send()) return sends_.on_completion(cqe.request_index());
  if (operation == read_response) return cqe.key != kReadinessKey ? sends_.on_read_response() : void();
  const auto slot = report_receive(cqe);
  if (!slot) return on_fault({.header = cqe.header | uint32_t{fmt::underlying(Status::sequence)} << 5});
  ++next_sequence_;
  ibv_wc wc{.opcode = operation == immediate ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
            .byte_len = cqe.length};
  if (operation == immediate)
    std::tie(wc.wc_flags, wc.imm_data) = std::pair(IBV_WC_WITH_IMM, std::bit_cast<uint32_t>(cqe.immediate));
  if (operation == send_invalidate || operation == send_solicited_invalidate)
    std::tie(wc.wc_flags, wc.invalidated_rkey) = std::pair(IBV_WC_WITH_INV, uint32_t{cqe.key});
  if (!is_plain_ && srq != nullptr) completed_while_stopping_[*slot] = true;
  receive_cq_.add({this, false, *slot, wc});
}

ibv_wc Qp::hand_out(const Done& done) {
  ibv_wc wc = done.wc;
  wc.qp_num = number;
  if (done.is_of_send)
    sends_.hand_out(done.index, wc);
  else
    name_receive(done.index, wc);
  return wc;
}

void Qp::on_overrun(const Cq& cq) {
  if ((&cq != &send_cq_ && &cq != &receive_cq_) || state_ != IBV_QPS_RTS) return;
  events.raise(IBV_EVENT_QP_FATAL);
  abort();
}

void Qp::on_fault(const Cqe& cqe) {
  if (connection == nullptr || fault_) return;
  fault_ = cqe;
  if (cqe.status() == Status::receive_table && srq != nullptr) return srq->on_fault(), abort();
  if (cqe.status() == Status::no_receive) {
    group_.stats.add(Stat::rx_no_receive);
    kLog(RTE_LOG_WARNING, "a message found no receive on QP {:#x}, which ends an iWARP connection", number);
  }
  if (!status_of(cqe))
    events.raise(is_about_a_key(cqe.status()) ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_FATAL);
  connection->terminate(reason_for(cqe));
}

void Qp::abort() {
  if (connection != nullptr)
    connection->abort();
  else
    on_stopped(0);
}

void Qp::describe(RdmaMode& mode) const {
  mode.pd = pd_;
  mode.qp = mode.send_queue = number;
  mode.send_cq = send_cq_.number();
  mode.receive_cq = receive_cq_.number();
  if (receives_)
    receives_->describe(mode);
  else
    mode.receive_queue = RdmaMode::kSrq | srq->number();
}

void Qp::on_started(uint8_t reads_out, uint8_t reads_in) {
  state_ = IBV_QPS_RTS;
  is_plain_ = true;
  reads_out_ = reads_out;
  reads_in_ = reads_in;
  std::fill(completed_while_stopping_.begin(), completed_while_stopping_.end(), false);
}

void Qp::on_stopped(uint32_t held) {
  connection = nullptr;
  is_plain_ = false;
  if (state_ == IBV_QPS_ERR || state_ == IBV_QPS_RESET) return;
  send_cq_.absorb();
  receive_cq_.absorb();
  if (std::exchange(state_, IBV_QPS_ERR) == IBV_QPS_ERR) return;
  const ibv_wc_status status = (fault_ ? status_of(*fault_) : std::nullopt).value_or(IBV_WC_WR_FLUSH_ERR);
  const bool of_receive = status != IBV_WC_WR_FLUSH_ERR && is_of_receive(*fault_);
  if (status == IBV_WC_WR_FLUSH_ERR || of_receive)
    sends_.flush();
  else
    sends_.flush(fault_->is_of_send() ? fault_->request_index() : sends_.oldest_read(), status);
  if (srq == nullptr) return flush_receives(of_receive ? status : IBV_WC_WR_FLUSH_ERR);
  if (const auto slot = srq->slot_of(held); slot && !completed_while_stopping_[*slot] && srq->report(held))
    receive_cq_.add(
        {this, false, *slot, {.status = of_receive ? status : IBV_WC_WR_FLUSH_ERR, .opcode = IBV_WC_RECV}});
  if (!resetting_) events.raise(IBV_EVENT_QP_LAST_WQE_REACHED);
}

void Qp::flush_receives(ibv_wc_status first) {
  for (; receives_->report(); first = IBV_WC_WR_FLUSH_ERR)
    receive_cq_.add({this, false, 0, {.status = first, .opcode = IBV_WC_RECV}});
}

}  // namespace rdmapmd::cxgb4
