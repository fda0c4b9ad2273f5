#include "models/mellanox/hca.h"
#include "models/mellanox/layout.h"

namespace rdmapmd::model::mellanox {
namespace {

using namespace qpc;

// Decodes a WQE's opcode and the segments between its control and data segments. Returns the offset of the
// first data segment.
size_t decode(const SendWqe& wqe, ibv_send_wr& wr) {
  const Block& entry = wqe.entry;
  const auto remote = [&](ibv_wr_opcode opcode) {
    wr.opcode = opcode;
    wr.wr.rdma = {entry.wide(send_wqe::kRemoteAddress), entry[send_wqe::kRkey]};
    return 32U;
  };
  wr.imm_data = entry.raw<uint32_t>(12);
  switch (wqe.opcode) {
    case OPCODE_SEND_INVAL:
      wr.opcode = IBV_WR_SEND_WITH_INV, wr.invalidate_rkey = entry[send_wqe::kInvalidateKey];
      return 16;
    case OPCODE_SEND: wr.opcode = IBV_WR_SEND; return 16;
    case OPCODE_SEND_IMM: wr.opcode = IBV_WR_SEND_WITH_IMM; return 16;
    case OPCODE_RDMA_WRITE: return remote(IBV_WR_RDMA_WRITE);
    case OPCODE_RDMA_WRITE_IMM: return remote(IBV_WR_RDMA_WRITE_WITH_IMM);
    case OPCODE_RDMA_READ: return remote(IBV_WR_RDMA_READ);
    case OPCODE_ATOMIC_CS:
    case OPCODE_ATOMIC_FA: {
      const bool adds = wqe.opcode == OPCODE_ATOMIC_FA;
      wr.opcode = adds ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
      wr.wr.atomic = {entry.wide(send_wqe::kRemoteAddress), entry.wide({adds ? 32U : 40U, 8}),
                      entry.wide(send_wqe::kSwap), entry[send_wqe::kRkey]};
      return 48;
    }
    case OPCODE_BIND_MW: {
      const auto access_flag = [&](Field bit, unsigned flag) { return entry.has(bit) ? flag : 0U; };
      wr.opcode = IBV_WR_BIND_MW;
      wr.bind_mw.rkey = wr.bind_mw.mw->rkey = entry[send_wqe::kRkey];
      wr.bind_mw.bind_info.mr->lkey = entry[bind_seg::kLkey];
      wr.bind_mw.bind_info = {wr.bind_mw.bind_info.mr, entry.wide(bind_seg::kAddress),
                              entry.wide(bind_seg::kLength),
                              access_flag(bind_seg::kRemoteRead, IBV_ACCESS_REMOTE_READ) |
                                  access_flag(bind_seg::kRemoteWrite, IBV_ACCESS_REMOTE_WRITE) |
                                  access_flag(bind_seg::kAtomic, IBV_ACCESS_REMOTE_ATOMIC) |
                                  access_flag(bind_seg::kZeroBased, IBV_ACCESS_ZERO_BASED)};
      return 48;
    }
    case OPCODE_LOCAL_INVAL:
      wr.opcode = IBV_WR_LOCAL_INV, wr.invalidate_rkey = entry[send_wqe::kRkey];
      return 48;
    default: throw Violation("there is no opcode {:#x}", wqe.opcode);
  }
}

}  // namespace

Connection::Connection(Qp& qp, uint32_t entries, size_t stride)
    : qp_(qp),
      transport_(qp.hca.scheduler, qp.hca.stats,
                 {.number = qp.number,
                  .pd = qp.pd(),
                  .receive_pd = qp.receive_pd(),
                  .service = qp.is_xrc()               ? wire::Service::xrc
                             : qp.kind == Qp::Kind::rc ? wire::Service::rc
                                                       : wire::Service::uc,
                  .entries = entries,
                  .max_sge = static_cast<uint32_t>(stride / 16),
                  .domain = qp.kind == Qp::Kind::xrc_target ? static_cast<XrcDomain*>(this) : nullptr}) {
  modify(false);
  qp.hca.connections.push_back(*this);
}

void Connection::modify(bool notify_drained) {
  constexpr std::array kStates{IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR,
                               IBV_QPS_RTS,   IBV_QPS_SQE,  IBV_QPS_SQD};
  const Block& context = qp_.context;
  const auto byte = [&](Field field) { return static_cast<uint8_t>(context[field]); };
  const auto access_flag = [&](Field bit, unsigned flag) { return context.has(bit) ? flag : 0U; };
  transport_->modify({.qp_state = kStates.at(static_cast<size_t>(qp_.state)),
                      .path_mtu = static_cast<ibv_mtu>(context[kMtu]),
                      .rq_psn = context[kReceivePsn],
                      .sq_psn = context[kSendPsn],
                      .dest_qp_num = context[kRemoteQpn],
                      .qp_access_flags = access_flag(kRead, IBV_ACCESS_REMOTE_READ) |
                                         access_flag(kWrite, IBV_ACCESS_REMOTE_WRITE) |
                                         access_flag(kAtomic, IBV_ACCESS_REMOTE_ATOMIC),
                      .en_sqd_async_notify = notify_drained,
                      .max_rd_atomic = static_cast<uint8_t>(1 << context[kLogSraMax]),
                      .max_dest_rd_atomic = static_cast<uint8_t>(1 << context[kLogRraMax]),
                      .min_rnr_timer = byte(kMinRnrTimer),
                      .timeout = byte(qp_.layout.timeout),
                      .retry_cnt = byte(kRetryCount),
                      .rnr_retry = byte(qp_.layout.rnr_retries)});
  if (qp_.state == Qp::State::init) return;
  path_ = qp_.path();
  transport_->set_route(&path_);
  write_completions();
}

void Connection::report(Block& context) const {
  if (transport_->draining()) context.set(kState, static_cast<uint8_t>(Qp::State::draining));
  if (qp_.state >= Qp::State::rtr) context.set(kReceivePsn, transport_->receive_psn().value());
  if (qp_.state >= Qp::State::rts) context.set(kSendPsn, transport_->send_psn().value());
}

void Connection::fail() {
  transport_->modify({.qp_state = IBV_QPS_ERR});
  write_completions();
}

void Connection::forget(const mellanox::Srq& srq) {
  transport_->detach_srq(transport_.xrc_srq(srq.pd).receives);
  write_completions();
}

mellanox::Srq* Connection::find_xrc_srq(uint32_t number) const {
  const auto found = qp_.hca.srqs.find(number);
  return found != qp_.hca.srqs.end() && found->second.domain == qp_.context[kXrcd] ? &found->second : nullptr;
}

std::optional<transport::XrcDomain::Srq> Connection::find(uint32_t number) {
  mellanox::Srq* srq = find_xrc_srq(number);
  if (srq == nullptr) return std::nullopt;
  qp_.srq = srq;
  return transport_.xrc_srq(srq->pd);
}

void Connection::post(const SendWqe& wqe) {
  ibv_mw window{};
  ibv_mr region{};
  ibv_send_wr wr{.wr_id = wqe.index | uint64_t{wqe.opcode} << 16};
  wr.bind_mw = {&window, 0, {&region}};
  std::vector<ibv_sge> list = wqe.segments(decode(wqe, wr));
  const auto inlined = static_cast<size_t>(std::ranges::count(list, 0U, &ibv_sge::lkey));
  uint64_t length = 0;
  for (const ibv_sge& sge : list) length += sge.length;
  if (inlined != 0 && inlined != list.size())
    throw Violation("a mix of inline and pointer segments is not modelled");
  if (length > uint64_t{1} << qp_.context[qpc::kLogMsgMax]) throw Violation("a message has {} bytes", length);
  if (wr.opcode == IBV_WR_BIND_MW &&
      (qp_.hca.mpt.window_type(window.rkey) == IBV_MW_TYPE_2) != wqe.entry.has(bind_seg::kType2))
    throw Violation("the bind is for the other type of window");
  if (qp_.kind == Qp::Kind::xrc_target) throw Violation("XRC target {:#x} is given a send WQE", qp_.number);
  if (qp_.is_xrc()) wr.qp_type.xrc.remote_srqn = wqe.entry[send_wqe::kRemoteSrqn];
  wr.sg_list = list.data();
  wr.num_sge = static_cast<int>(list.size());
  wr.send_flags = (wqe.signaled ? unsigned{IBV_SEND_SIGNALED} : 0) |
                  (wqe.solicited() ? unsigned{IBV_SEND_SOLICITED} : 0) |
                  (wqe.fenced ? unsigned{IBV_SEND_FENCE} : 0) |
                  (inlined != 0 ? unsigned{IBV_SEND_INLINE} : 0);
  if (int error = 0; transport_->post_send({&wr, 1}, error) != 1)
    throw Violation("QP {:#x} cannot take WQE {}: {}", qp_.number, wqe.index, std::strerror(error));
}

void Connection::on_packet(const RxFrame& rx, const wire::Packet& packet) {
  if (!qp_.hca.port(path_.port).is_from_peer(rx, path_)) return;
  mellanox::Srq* xrc_srq = packet.traits.has_xrceth ? find_xrc_srq(packet.srq()) : nullptr;
  const bool may_receive = TransportQp::may_need_receive(packet) && qp_.is_xrc() == (xrc_srq != nullptr);
  const auto next = !may_receive ? std::nullopt : xrc_srq != nullptr ? xrc_srq->peek() : qp_.peek_receive();
  const bool cq_is_full =
      may_receive && qp_.hca.cqs.at(xrc_srq != nullptr ? xrc_srq->cq : qp_.receive_cq()).full();
  if (transport_.on_packet(packet, xrc_srq != nullptr ? xrc_srq->pd : qp_.receive_pd(), next, cq_is_full))
    qp_.take_receive();
  qp_.hca.mpt.flush_bounce_buffers();
  write_completions(packet.bth().solicited());
}

void Connection::write_completions(bool solicited) {
  while (const auto wc = transport_.poll_receive()) qp_.complete_receive(*wc, solicited);
  while (const auto wc = transport_.poll_send())
    qp_.complete_send(static_cast<uint16_t>(wc->wr_id), static_cast<uint8_t>(wc->wr_id >> 16), wc->status,
                      wc->byte_len);
  for (const ibv_event_type event : transport_.take_events()) {
    if (event == IBV_EVENT_CQ_ERR) qp_.hca.cqs.at(qp_.receive_cq()).overrun();
    if (const auto type = event_of(event)) qp_.hca.raise(*type, qp_.number);
  }
  if (transport_->state() == IBV_QPS_SQE && qp_.state != Qp::State::error) qp_.state = Qp::State::sqe;
  if (transport_->state() == IBV_QPS_ERR && qp_.state != Qp::State::error) qp_.enter_error();
}

}  // namespace rdmapmd::model::mellanox
