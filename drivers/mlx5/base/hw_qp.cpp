#include "mlx5/base/hw_qp.h"

#include "mlx5/base/hw_srq.h"

namespace rdmapmd::mlx5 {
namespace {

constexpr uint32_t kQpc = 0xc0, kPrimaryPath = kQpc + 0xc0;
constexpr Field kOptParamMask{0x80, 32};
namespace qpc {
constexpr Field state{0x00, 4}, st{0x08, 8}, pm_state{0x13, 2}, pd{0x28, 24}, mtu{0x40, 3},
    log_msg_max{0x43, 5}, log_rq_size{0x49, 4}, log_rq_stride{0x4d, 3}, no_sq{0x50, 1}, log_sq_size{0x51, 4},
    ts_format{0x58, 2}, counter_set_id{0x60, 8}, uar_page{0x68, 24}, user_index{0x88, 24},
    remote_qpn{0xa8, 24}, log_ack_req_freq{0x380, 4}, log_sra_max{0x388, 3}, retry_count{0x38d, 3},
    rnr_retry{0x390, 3}, next_send_psn{0x3c8, 24}, cqn_snd{0x3e8, 24}, log_rra_max{0x488, 3},
    atomic_mode{0x48c, 4}, rre{0x490, 1}, rwe{0x491, 1}, rae{0x492, 1}, min_rnr_nak{0x4a3, 5},
    next_rcv_psn{0x4a8, 24}, xrcd{0x4c8, 24}, cqn_rcv{0x4e8, 24}, dbr_addr{0x500, 64}, q_key{0x540, 32},
    rq_type{0x565, 3}, srqn_rmpn{0x568, 24};
}
namespace ads {  // an address path
constexpr Field pkey_index{0x10, 16}, ack_timeout{0x40, 5}, src_addr_index{0x48, 8}, stat_rate{0x54, 4},
    hop_limit{0x58, 8}, tclass{0x64, 8}, flow_label{0x6c, 20}, dscp{0x10a, 6}, udp_sport{0x110, 16},
    eth_prio{0x121, 3}, vhca_port_num{0x128, 8};
constexpr uint32_t kGid = 0x80, kMac = 0x130;
}  // namespace ads

uint32_t service_type_of(ibv_qp_type type) {
  switch (type) {
    case IBV_QPT_RC: return 0;
    case IBV_QPT_UC: return 1;
    case IBV_QPT_UD: return 2;
    case kGsiQpType: return 8;
    default: return 3;  // XRC
  }
}

Op transition_to(QpState to, QpState from) {
  using enum Op;
  switch (to) {
    case QpState::init: return from == QpState::reset ? RST2INIT_QP : INIT2INIT_QP;
    case QpState::rtr: return INIT2RTR_QP;
    case QpState::rts:
      return from == QpState::rtr ? RTR2RTS_QP : from == QpState::sqe ? SQERR2RTS_QP : RTS2RTS_QP;
    case QpState::error: return TO_ERR_QP;
    default: throw Failure(EOPNOTSUPP, "the adapter has no SQD state");
  }
}

// Builds the optional parameter mask: the fields that `mask` sets and that the transition allows (Linux's
// opt_mask).
uint32_t optional_fields(Op transition, ibv_qp_type type, int mask) {
  constexpr uint32_t kRwe = 1 << 3, kPort = 1 << 16;
  if (transition == Op::RST2INIT_QP || type == kGsiQpType) return 0;
  const auto bits = [mask](int attributes, uint32_t own) { return (mask & attributes) != 0 ? own : 0; };
  return bits(IBV_QP_ACCESS_FLAGS | IBV_QP_MAX_DEST_RD_ATOMIC,
              type == IBV_QPT_UC ? kRwe : optpar::kRreRaeRwe) |
         bits(IBV_QP_PKEY_INDEX, optpar::kPkeyIndex) | bits(IBV_QP_QKEY, optpar::kQkey) |
         bits(IBV_QP_PORT, kPort) |
         bits(IBV_QP_MIN_RNR_TIMER, transition != Op::INIT2RTR_QP ? optpar::kRnrTimeout : 0);
}

// Both ends of a connection compute the same label (rdma_calc_flow_label).
uint32_t flow_label_for(uint32_t local_qpn, uint32_t remote_qpn) {
  uint64_t product = uint64_t{local_qpn} * remote_qpn;
  product ^= product >> 20;
  return (product ^ product >> 40) & 0xfffff;
}

}  // namespace

HwQp::HwQp(Hca& hca, const Port& port, const Uar& uar, const Attr& attr)
    : mellanox::HwQp(attr.type),
      hca_(hca),
      port_(port),
      uar_(uar),
      attr_(attr),
      sq_offset_(attr.rq.size()),
      memory_(attr.send_blocks == 0
                  ? std::nullopt
                  : std::optional<QueueMemory>(std::in_place, hca.dma, queues_size() + attr.max_wqe_size)),
      db_record_(hca.dma),
      object_(create()) {
  number_ = object_.number;
  if (!memory_) return;
  sq = {nullptr, {std::bit_ceil(attr.send_wrs), 0}, attr.send_wrs};
  rq = {memory_->data(), attr.rq, 0, db_record_.first()};
  blocks = {memory_->data() + sq_offset_, attr.send_blocks - 1, number_};
}

// Starts the input of CREATE_QP or of a transition, with the QPC fields that they all carry.
HwQp::Input HwQp::input_for(Op opcode) const {
  using namespace qpc;
  constexpr uint32_t kMigrated = 3;
  return Input(opcode).set_in(kQpc, {{st, service_type_of(type)},
                                     {pm_state, kMigrated},
                                     {pd, attr_.pd},
                                     {cqn_snd, attr_.send_cq},
                                     {cqn_rcv, attr_.recv_cq}});
}

// See create_user_qp and create_xrc_tgt_qp.
Object HwQp::create() {
  using namespace qpc;
  constexpr uint32_t kOwnRq = 0, kSrq = 1, kNoRq = 3, kDefaultTimestamps = 1;
  Input input = input_for(Op::CREATE_QP);
  input.set_in(kQpc, {{ts_format, hca_.caps.qp_timestamp_formats ? kDefaultTimestamps : 0},
                      {user_index, hca_.caps.has_user_index ? kNoUserIndex : 0},
                      {dbr_addr, db_record_.address()},
                      {rq_type, attr_.uses_srq          ? kSrq
                                : attr_.rq.entries != 0 ? kOwnRq
                                                        : kNoRq},
                      {srqn_rmpn, attr_.srq},
                      {xrcd, attr_.xrc_domain},
                      {no_sq, !memory_}});
  if (!memory_) return {hca_.commands, input, Op::DESTROY_QP};
  input.set_in(kQpc, {{uar_page, uar_.number}, {log_sq_size, log2_of(attr_.send_blocks)}});
  if (attr_.rq.entries != 0)
    input.set_in(kQpc,
                 {{log_rq_size, log2_of(attr_.rq.entries)}, {log_rq_stride, log2_of(attr_.rq.stride / 16)}});
  return {hca_.commands, input, Op::DESTROY_QP, memory_->pages(queues_size())};
}

// See mlx5_set_path.
void HwQp::set_path(Input& input, const ibv_qp_attr& next, const wire::Mac& next_hop) const {
  using namespace ads;
  const ibv_global_route& route = next.ah_attr.grh;
  const uint32_t label = route.flow_label != 0 ? route.flow_label : flow_label_for(number_, next.dest_qp_num);
  input.copy(kPrimaryPath + kGid, route.dgid.raw).copy(kPrimaryPath + kMac, mac_or_discard(next_hop));
  input.set_in(kPrimaryPath, {{src_addr_index, route.sgid_index},
                              {stat_rate, port_.rate_code(next.ah_attr.static_rate)},
                              {hop_limit, hop_limit_of(route)},
                              {tclass, route.traffic_class},
                              {flow_label, route.flow_label},
                              {dscp, uint32_t{route.traffic_class} >> 2},
                              {udp_sport, port_.udp_source_port(label)},
                              {eth_prio, next.ah_attr.sl}});
}

// Fills in only the fields that `change` sets, as __mlx5_ib_modify_qp does.
void HwQp::set_attributes(Input& input, const QpModify& change) const {
  using namespace qpc;
  constexpr uint32_t kStandardAtomics = 1;
  const ibv_qp_attr& next = change.next;
  const auto set_if = [&](int attributes, Field field, uint64_t value) {
    if ((change.mask & attributes) != 0) input.set(field, value);
  };
  const auto grants = [&](unsigned flag) {
    return (next.qp_access_flags & flag) != 0 &&
           (flag == IBV_ACCESS_REMOTE_WRITE || next.max_dest_rd_atomic != 0);
  };
  constexpr int kAccess = IBV_QP_ACCESS_FLAGS | IBV_QP_MAX_DEST_RD_ATOMIC;
  const bool atomics = grants(IBV_ACCESS_REMOTE_ATOMIC) && hca_.caps.atomics;
  set_if(IBV_QP_PATH_MTU, kQpc + mtu, next.path_mtu);
  set_if(IBV_QP_PATH_MTU, kQpc + log_msg_max, hca_.caps.log_max_msg);
  set_if(IBV_QP_DEST_QPN, kQpc + remote_qpn, next.dest_qp_num);
  set_if(IBV_QP_PKEY_INDEX, kPrimaryPath + ads::pkey_index, next.pkey_index);
  set_if(IBV_QP_PORT | IBV_QP_AV, kPrimaryPath + ads::vhca_port_num, 1);
  set_if(IBV_QP_TIMEOUT, kPrimaryPath + ads::ack_timeout, next.timeout);
  set_if(IBV_QP_RNR_RETRY, kQpc + rnr_retry, next.rnr_retry);
  set_if(IBV_QP_RETRY_CNT, kQpc + retry_count, next.retry_cnt);
  set_if(IBV_QP_MAX_QP_RD_ATOMIC, kQpc + log_sra_max, log2_of(std::bit_ceil(next.max_rd_atomic)));
  set_if(IBV_QP_SQ_PSN, kQpc + next_send_psn, next.sq_psn);
  set_if(IBV_QP_MAX_DEST_RD_ATOMIC, kQpc + log_rra_max, log2_of(std::bit_ceil(next.max_dest_rd_atomic)));
  set_if(kAccess, kQpc + rre, grants(IBV_ACCESS_REMOTE_READ));
  set_if(kAccess, kQpc + rwe, grants(IBV_ACCESS_REMOTE_WRITE));
  set_if(kAccess, kQpc + rae, atomics);
  set_if(kAccess, kQpc + atomic_mode, atomics ? kStandardAtomics : 0);
  set_if(IBV_QP_MIN_RNR_TIMER, kQpc + min_rnr_nak, next.min_rnr_timer);
  set_if(IBV_QP_RQ_PSN, kQpc + next_rcv_psn, next.rq_psn);
  set_if(IBV_QP_QKEY, kQpc + q_key, next.qkey);
}

void HwQp::modify(const QpModify& change, const wire::Mac& next_hop) {
  using namespace qpc;
  constexpr uint32_t kLogAckRequestInterval = 8;
  const QpState to = to_hw_state(change.next.qp_state);
  const Op transition = transition_to(to, state_);
  if (transition == Op::TO_ERR_QP) {
    hca_.commands.run(command_on(transition, number_));
    state_ = to;
    return;
  }
  Input input = input_for(transition);
  input.set_in(0, {{kObjectNumber, number_},
                   {kOptParamMask, optional_fields(transition, type, change.mask)},
                   {kQpc + log_ack_req_freq, kLogAckRequestInterval}});
  if (type == IBV_QPT_UD) input.set_in(kQpc, {{mtu, IBV_MTU_4096}, {log_msg_max, 12}});
  if (type == kGsiQpType)
    input.set_in(kQpc, {{mtu, IBV_MTU_256}, {log_msg_max, 8}}).set(kPrimaryPath + ads::vhca_port_num, 1);
  if (transition == Op::RST2INIT_QP)
    input.set_in(kQpc, {{counter_set_id, attr_.counter_set},
                        {dbr_addr, attr_.rq.entries != 0 ? db_record_.address() : 0}});
  if ((change.mask & IBV_QP_AV) != 0) set_path(input, change.next, next_hop);
  set_attributes(input, change);
  hca_.commands.run(input);
  state_ = to;
}

void HwQp::reset() noexcept {
  if (std::exchange(state_, QpState::reset) == QpState::reset) return;
  hca_.commands.run_teardown(command_on(Op::TO_RST_QP, number_));
  sq.head = sq.tail = rq.head = rq.tail = blocks.head = blocks.last = 0;
  db_record_.first() = db_record_.second() = 0;
}

HwQp::Psns HwQp::query() {
  const auto output = hca_.commands.run<0x110>(command_on(Op::QUERY_QP, number_));
  // A state above ERR counts as ERR. The only one, suspended, is for the migration of a VF.
  state_ = std::min(static_cast<QpState>(output.get(kQpc + qpc::state)), QpState::error);
  return {output.get(kQpc + qpc::next_send_psn), output.get(kQpc + qpc::next_rcv_psn)};
}

}  // namespace rdmapmd::mlx5
