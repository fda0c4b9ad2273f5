#include "mlx4/base/hw_qp.h"

namespace rdmapmd::mlx4 {

// The queue with the larger stride comes first in the buffer.
HwQp::HwQp(Hca& hca, const CardPort& port, const Attr& qp_attr)
    : HcrQp(hca, qp_attr, qp_attr.rq.stride > qp_attr.sq.stride),
      features_(hca.features),
      port_(port.number),
      ethernet_(port.is_infiniband ? nullptr : static_cast<const EthernetPort*>(&port)) {
  init_wqes();
}

void HwQp::init_wqes() noexcept {
  for (uint32_t index = 0; index < sq.wq_size.entries; ++index) {
    view<ControlSegment>(sq.at(index)) = {.owner_opcode = 1U << 31,
                                          .fence_size = std::min(sq.wq_size.stride / 16, 0x3fU)};
    stamp_wqe(sq, index);
  }
}

QpPath HwQp::local_path(uint8_t sl) const {
  constexpr uint8_t kNoCounter = 0xff;
  const int sl_bits = ethernet_ != nullptr ? (sl & 7) << 3 : sl << 2;
  const int sched_queue = attr.number == hca_.special_qp(0, port_) ? QpPath::kQp0SchedQueue
                                                                   : QpPath::kDefaultSchedQueue | sl_bits;
  return {.counter = features_.counters ? static_cast<uint8_t>(port_ - 1) : kNoCounter,
          .ackto = ethernet_ != nullptr ? QpPath::kLinkTypeEthernet : uint8_t{0},
          .sched_queue = static_cast<uint8_t>(sched_queue | (port_ - 1) << 6)};
}

QpPath HwQp::path_to(const ibv_ah_attr& peer, const wire::Mac& next_hop) const {
  QpPath path = local_path(peer.sl);
  path.rate = static_rate_code(peer);
  if (peer.is_global != 0) {
    path.grh_mylmc = QpPath::kGrh;
    path.gid_index = peer.grh.sgid_index;
    path.hop_limit = ethernet_ != nullptr ? hop_limit_of(peer.grh) : peer.grh.hop_limit;
    path.tclass_flowlabel = tclass_flowlabel_of(peer.grh);
    path.gid = wire::Address::of(peer.grh.dgid);
  }
  if (ethernet_ == nullptr) {
    path.grh_mylmc |= peer.src_path_bits & 0x7f;
    path.lid = peer.dlid;
    return path;
  }
  path.feup = QpPath::kForceEthUp;
  path.mac = next_hop;
  ethernet_->set_vlan(path);
  return path;
}

// Fills in only the fields that `change` sets, as __mlx4_ib_modify_qp does.
void HwQp::modify(const QpModify& change, const wire::Mac& next_hop) {
  using namespace optpar;
  const ibv_qp_attr& next = change.next;
  const bool v2 = ethernet_ != nullptr && ethernet_->is_roce_v2();
  QpParam param{};
  QpContext& context = param.context;
  if (attr.type == IBV_QPT_UD || attr.type == kMlxQpType) {
    context.mtu_msgmax = IBV_MTU_4096 << 5 | (attr.type == kMlxQpType ? 11 : 13);
    if (next.qp_state == IBV_QPS_RTR) {
      context.pri_path = local_path();
      if (ethernet_ != nullptr) context.pri_path.grh_mylmc = QpPath::kGrh;
      // The ICRC that a QP computes follows this field, and not the type of the GID in an address vector.
      if (v2) context.roce_mode = QpContext::kRoceV2;
      set_bits(param.opt_param_mask, kOptparCounterIndex | (ethernet_ != nullptr ? kPrimaryAddrPath : 0));
    }
  }
  if (param.sets(change, IBV_QP_AV, kPrimaryAddrPath | kSchedQueue | kOptparCounterIndex)) {
    context.pri_path = path_to(next.ah_attr, next_hop);
    context.roce_mode = v2 ? QpContext::kRoceV2 : 0;
  }
  if (param.sets(change, IBV_QP_PKEY_INDEX, kPkeyIndex))
    context.pri_path.pkey_index = static_cast<uint8_t>(next.pkey_index);
  if (param.sets(change, IBV_QP_TIMEOUT, kAckTimeout))
    context.pri_path.ackto = static_cast<uint8_t>(next.timeout << 3);
  if (param.sets(change, IBV_QP_RNR_RETRY, kOptparRnrRetry))
    set_bits(context.params1, uint32_t{next.rnr_retry} << 13);
  if (param.sets(change, IBV_QP_SQ_PSN) && v2)
    context.roce_entropy = roce_entropy_for(attr.number, next.dest_qp_num);
  param.set_common_fields(change, hca_.caps.log_max_msg);
  transition_to(to_hw_state(next.qp_state), param, next.en_sqd_async_notify != 0);
}

void HwQp::transition_to(QpState to, QpParam param, bool sqd_event) {
  QpContext& context = param.context;
  set_bits(context.params1, QpContext::kAckReqFreq);
  if (state() == QpState::reset) {
    context.mtt = MttAddress::of(buffer_);
    context.xrcd = attr.xrc_domain;
    if (attr.rq.entries != 0) context.db_rec_addr = rq_db_->address_or_index;
  }
  HcrQp::transition_to(to, param, sqd_event);
}

// The segments are written backwards, so that the first word of each prefetch chunk is written last.
void HwQp::send(const MlxPacket& packet) {
  constexpr std::array<uint8_t, 4> kIcrcPlaceholder{};
  uint8_t* const start = sq.at(sq.head);
  uint8_t* const data_segment = start + inline_end(sizeof(ControlSegment), packet.headers.size());
  const uint8_t* end = data_segment + sizeof(DataSegment);
  if (packet.has_icrc) end = write_inline(start, static_cast<size_t>(end - start), kIcrcPlaceholder);
  write_data_segment(data_segment, packet.payload);
  write_inline(start, sizeof(ControlSegment), packet.headers);

  auto& control = view<ControlSegment>(start);
  control.fence_size = static_cast<uint32_t>(end - start) / 16;
  control.srcrb_flags =
      packet.flags | ControlSegment::kSignaled | (packet.has_icrc ? 0 : ControlSegment::kNoIcrc);
  control.immediate = packet.rlid_word;
  set_hw_owned(sq, sq.head, SendOpcode::send);
  advance_head(sq);
  ring_doorbell();
}

// The BlueFlame pages follow the UARs in the BAR, one for each UAR. A page has two buffers, which are used in
// turn (rdma-core's mlx4_post_send).
bool HwQp::ring_blue_flame(bool& second_buffer) {
  const uint32_t index = sq.head - 1;
  auto& control = view<ControlSegment>(sq.at(index));
  const size_t size =
      ((control.fence_size & 0x3f) * sizeof(DataSegment) + kPrefetchChunk - 1) & -size_t{kPrefetchChunk};
  if (size > features_.blue_flame_size) return false;
  publish(control.fence_size, control.fence_size | attr.number << 8);
  publish(control.owner_opcode, control.owner_opcode | (index & 0xffff) << 8);
  const size_t page = (size_t{hca_.caps.uars.max} + attr.uar) * Hca::kUarSize;
  hca_.doorbells.write_burst(
      page + (std::exchange(second_buffer, !second_buffer) ? features_.blue_flame_size : 0),
      {reinterpret_cast<const uint64_t*>(&control), size / sizeof(uint64_t)});
  return true;
}

}  // namespace rdmapmd::mlx4
