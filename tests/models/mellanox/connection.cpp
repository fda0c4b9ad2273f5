#include "models/mellanox/hca.h"

namespace rdmapmd::model::mellanox {
namespace {

using namespace qpc;

std::pmr::memory_resource& heap() { return *std::pmr::new_delete_resource(); }

// The opcode, and the segments between control and data. Returns where they end.
size_t decode(const Request& request, ibv_send_wr& wr) {
  const Block& entry = request.entry;
  const auto remote = [&](ibv_wr_opcode opcode) {
    wr.opcode = opcode;
    wr.wr.rdma = {entry.wide({16, 8}), entry[{24, 4}]};
    return 32U;
  };
  wr.imm_data = entry.raw<uint32_t>(12);
  switch (request.opcode) {
    case 0x01: wr.opcode = IBV_WR_SEND_WITH_INV, wr.invalidate_rkey = entry[{12, 4}]; return 16;
    case 0x0a: wr.opcode = IBV_WR_SEND; return 16;
    case 0x0b: wr.opcode = IBV_WR_SEND_WITH_IMM; return 16;
    case 0x08: return remote(IBV_WR_RDMA_WRITE);
    case 0x09: return remote(IBV_WR_RDMA_WRITE_WITH_IMM);
    case 0x10: return remote(IBV_WR_RDMA_READ);
    case 0x11:
    case 0x12: {
      const bool adds = request.opcode == 0x12;
      wr.opcode = adds ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
      wr.wr.atomic = {entry.wide({16, 8}), entry.wide({adds ? 32U : 40U, 8}), entry.wide({32, 8}),
                      entry[{24, 4}]};
      return 48;
    }
    case 0x18: {
      const auto right = [&](Field bit, unsigned flag) { return entry.has(bit) ? flag : 0U; };
      wr.opcode = IBV_WR_BIND_MW;
      wr.bind_mw.rkey = wr.bind_mw.mw->rkey = entry[{24, 4}];
      wr.bind_mw.bind_info.mr->lkey = entry[{28, 4}];
      wr.bind_mw.bind_info = {
          wr.bind_mw.bind_info.mr, entry.wide({32, 8}), entry.wide({40, 8}),
          right({16, 1, 5, 1}, IBV_ACCESS_REMOTE_READ) | right({16, 1, 6, 1}, IBV_ACCESS_REMOTE_WRITE) |
              right({16, 1, 7}, IBV_ACCESS_REMOTE_ATOMIC) | right({20, 1, 6, 1}, IBV_ACCESS_ZERO_BASED)};
      return 48;
    }
    case 0x1b: wr.opcode = IBV_WR_LOCAL_INV, wr.invalidate_rkey = entry[{24, 4}]; return 48;
    default: throw Violation("there is no opcode {:#x}", request.opcode);
  }
}

}  // namespace

Connection::Connection(Qp& qp, uint32_t entries, size_t stride)
    : qp_(qp),
      sent_(heap(), entries, events_),
      received_(heap(), 1, events_),
      transport_(qp.hca.scheduler,
                 {.number = qp.number,
                  .pd = qp.pd(),
                  .send = {.capacity = entries, .max_sge = static_cast<uint32_t>(stride / 16)},
                  .send_cq = &sent_,
                  .receive_cq = &received_,
                  .receives = qp.is_xrc() ? nullptr : &receives_in(qp.receive_pd()),
                  .listener = events_,
                  .service = qp.is_xrc()               ? wire::Service::xrc
                             : qp.kind == Qp::Kind::rc ? wire::Service::rc
                                                       : wire::Service::uc,
                  .domain = qp.kind == Qp::Kind::xrc_target ? static_cast<XrcDomain*>(this) : nullptr}) {
  modify(false);
  qp.hca.connections.push_back(*this);
}

void Connection::modify(bool tells_of_drain) {
  constexpr std::array kStates{IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR,
                               IBV_QPS_RTS,   IBV_QPS_SQE,  IBV_QPS_SQD};
  const Block& context = qp_.context;
  const auto byte = [&](Field field) { return static_cast<uint8_t>(context[field]); };
  const auto right = [&](Field bit, unsigned flag) { return context.has(bit) ? flag : 0U; };
  transport_.modify({.qp_state = kStates.at(static_cast<size_t>(qp_.state)),
                     .path_mtu = static_cast<ibv_mtu>(context[kMtu]),
                     .rq_psn = context[kReceivePsn],
                     .sq_psn = context[kSendPsn],
                     .dest_qp_num = context[kPeer],
                     .qp_access_flags = right(kRead, IBV_ACCESS_REMOTE_READ) |
                                        right(kWrite, IBV_ACCESS_REMOTE_WRITE) |
                                        right(kAtomic, IBV_ACCESS_REMOTE_ATOMIC),
                     .en_sqd_async_notify = tells_of_drain,
                     .max_rd_atomic = static_cast<uint8_t>(1 << context[kLogFetchesOut]),
                     .max_dest_rd_atomic = static_cast<uint8_t>(1 << context[kLogFetchesIn]),
                     .min_rnr_timer = byte(kRnrTimer),
                     .timeout = byte(qp_.places.timeout),
                     .retry_cnt = byte(kRetries),
                     .rnr_retry = byte(qp_.places.rnr_retries)});
  if (qp_.state == Qp::State::init) return;
  path_ = qp_.path();
  transport_.set_route(&path_);
  settle();
}

void Connection::report(Block& context) const {
  if (transport_.draining()) context.set(kState, static_cast<uint8_t>(Qp::State::draining));
  if (qp_.state >= Qp::State::rtr) context.set(kReceivePsn, transport_.receive_psn().value());
  if (qp_.state >= Qp::State::rts) context.set(kSendPsn, transport_.send_psn().value());
}

void Connection::fail() {
  transport_.modify({.qp_state = IBV_QPS_ERR});
  settle();
}

void Connection::forget(const mellanox::Srq& srq) {
  transport_.forget(receives_in(srq.pd));
  settle();
}

transport::ReceiveQueue& Connection::receives_in(uint32_t pd) {
  const transport::ReceiveQueue::Options options{
      .pd = pd, .capacity = 2, .max_sge = 32, .listener = &events_};
  return receives_.try_emplace(pd, heap(), options).first->second;
}

mellanox::Srq* Connection::srq_named(uint32_t number) const {
  const auto found = qp_.hca.srqs.find(number);
  return found != qp_.hca.srqs.end() && found->second.domain == qp_.context[kXrcDomain] ? &found->second
                                                                                        : nullptr;
}

std::optional<transport::XrcDomain::Srq> Connection::find(uint32_t number) {
  mellanox::Srq* srq = srq_named(number);
  if (srq == nullptr) return std::nullopt;
  qp_.srq = srq;
  return transport::XrcDomain::Srq{srq->pd, receives_in(srq->pd), received_};
}

void Connection::post(const Request& request) {
  ibv_mw window{};
  ibv_mr region{};
  ibv_send_wr wr{.wr_id = request.index | uint64_t{request.opcode} << 16};
  wr.bind_mw = {&window, 0, {&region}};
  std::vector<ibv_sge> list = request.segments(decode(request, wr));
  const auto inlined = static_cast<size_t>(std::ranges::count(list, 0U, &ibv_sge::lkey));
  uint64_t length = 0;
  for (const ibv_sge& part : list) length += part.length;
  if (inlined != 0 && inlined != list.size()) throw Violation("inline data among pointers is not modelled");
  if (length > uint64_t{1} << qp_.context[qpc::kLogMessage])
    throw Violation("a message has {} bytes", length);
  if (wr.opcode == IBV_WR_BIND_MW &&
      (qp_.hca.keys.window_type(window.rkey) == IBV_MW_TYPE_2) != request.entry.has({20, 1, 7}))
    throw Violation("the bind is for the other type of window");
  if (qp_.kind == Qp::Kind::xrc_target) throw Violation("XRC target {:#x} is given a request", qp_.number);
  if (qp_.is_xrc()) wr.qp_type.xrc.remote_srqn = request.entry[{8, 3}];
  wr.sg_list = list.data();
  wr.num_sge = static_cast<int>(list.size());
  wr.send_flags = (request.signaled ? unsigned{IBV_SEND_SIGNALED} : 0) |
                  (request.solicited() ? unsigned{IBV_SEND_SOLICITED} : 0) |
                  (request.fenced ? unsigned{IBV_SEND_FENCE} : 0) |
                  (inlined != 0 ? unsigned{IBV_SEND_INLINE} : 0);
  if (int error = 0; transport_.post_send({&wr, 1}, error) != 1)
    throw Violation("QP {:#x} cannot take request {}: {}", qp_.number, request.index, std::strerror(error));
}

void Connection::on_packet(const Arrival& arrival, const wire::Packet& packet) {
  if (!qp_.hca.port(path_.port).came_by(arrival, path_)) return;
  mellanox::Srq* named = packet.traits.has_xrceth ? srq_named(packet.srq()) : nullptr;
  const bool may_receive = (packet.traits.operation == wire::Operation::send || packet.traits.immediate) &&
                           qp_.is_xrc() == (named != nullptr);
  transport::ReceiveQueue& receives = receives_in(named != nullptr ? named->pd : qp_.receive_pd());
  auto next = !may_receive ? std::nullopt : named != nullptr ? named->peek() : qp_.peek_receive();
  if (next)
    receives.post(
        {.wr_id = next->index, .sg_list = next->list.data(), .num_sge = static_cast<int>(next->list.size())});
  // The transport must find no room where the card has none, so that it does not acknowledge the message.
  uint32_t unused = 0;
  const bool blocked = may_receive &&
                       qp_.hca.cqs.at(named != nullptr ? named->cq : qp_.receive_cq()).full() &&
                       received_.push(unused, 0, false) != nullptr;
  const uint64_t too_long = qp_.hca.stats[transport::Stat::rx_drop_too_long];
  transport_.on_packet(packet, Hca::now());
  if (ibv_wc filler{}; blocked) received_.poll({&filler, 1});
  if (next && receives.waiting() == 0) qp_.take_receive();
  // The transport drops a UC message that does not fit. A card fails the receive, and with it the QP.
  if (ibv_wc wc{}; qp_.hca.stats[transport::Stat::rx_drop_too_long] != too_long) {
    transport_.modify({.qp_state = IBV_QPS_ERR});
    received_.poll({&wc, 1});
    wc.status = IBV_WC_LOC_LEN_ERR;
    qp_.complete_receive(wc, true);
  }
  receives.clear();
  qp_.hca.keys.settle();
  settle(packet.bth().solicited());
}

void Connection::settle(bool solicited) {
  for (ibv_wc wc{}; received_.poll({&wc, 1}) == 1;) qp_.complete_receive(wc, solicited);
  for (ibv_wc wc{}; sent_.poll({&wc, 1}) == 1;)
    qp_.complete_send(static_cast<uint16_t>(wc.wr_id), static_cast<uint8_t>(wc.wr_id >> 16), wc.status,
                      wc.byte_len);
  for (const ibv_event_type event : std::exchange(events_.seen, {})) raise(event);
  if (transport_.state() == IBV_QPS_SQE && qp_.state != Qp::State::error) qp_.state = Qp::State::send_error;
  if (transport_.state() == IBV_QPS_ERR && qp_.state != Qp::State::error) qp_.enter_error();
}

void Connection::raise(ibv_event_type event) {
  Hca& hca = qp_.hca;
  switch (event) {
    case IBV_EVENT_CQ_ERR: return hca.cqs.at(qp_.receive_cq()).overrun();
    case IBV_EVENT_QP_FATAL: return hca.raise(Event::qp_fatal, qp_.number);
    case IBV_EVENT_QP_REQ_ERR: return hca.raise(Event::invalid_request, qp_.number);
    case IBV_EVENT_QP_ACCESS_ERR: return hca.raise(Event::access_error, qp_.number);
    case IBV_EVENT_COMM_EST: return hca.raise(Event::established, qp_.number);
    case IBV_EVENT_SQ_DRAINED: return hca.raise(Event::drained, qp_.number);
    default: return;
  }
}

}  // namespace rdmapmd::model::mellanox
