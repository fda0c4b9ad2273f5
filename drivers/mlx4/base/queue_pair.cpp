#include "mlx4/base/queue_pair.h"

namespace rdmapmd::mlx4 {

// The ring with the wider entries comes first.
QueuePair::QueuePair(Hca& hca, const Port& port, const Ties& own_ties)
    : mellanox::QueuePair(hca, own_ties, own_ties.receive.stride > own_ties.send.stride),
      has_(hca.has),
      port_(port.number),
      ethernet_(port.is_infiniband ? nullptr : static_cast<const EthernetPort*>(&port)) {
  clear();
}

void QueuePair::clear() noexcept {
  for (uint32_t index = 0; index < sends.shape.entries; ++index) {
    view<ControlSegment>(sends.at(index)) = {.owner_and_opcode = 1U << 31,
                                             .size = std::min(sends.shape.stride / 16, 0x3fU)};
    stamp(sends, index);
  }
}

QpPath QueuePair::way_out(uint8_t service_level) const {
  constexpr uint8_t kNoCounter = 0xff;
  const int level = ethernet_ != nullptr ? (service_level & 7) << 3 : service_level << 2;
  const int schedule =
      ties.number == hca_.special_qp(0, port_) ? QpPath::kQp0Schedule : QpPath::kUsualSchedule | level;
  return {.counter = has_.counters ? static_cast<uint8_t>(port_ - 1) : kNoCounter,
          .timeout_and_link_type = ethernet_ != nullptr ? QpPath::kEthernet : uint8_t{0},
          .schedule = static_cast<uint8_t>(schedule | (port_ - 1) << 6)};
}

QpPath QueuePair::path_to(const ibv_ah_attr& peer, const wire::Mac& next_hop) const {
  QpPath path = way_out(peer.sl);
  path.rate = rate_of(peer);
  if (peer.is_global != 0) {
    path.global_and_source = QpPath::kGlobal;
    path.gid_index = peer.grh.sgid_index;
    path.hop_limit = ethernet_ != nullptr ? hop_limit_of(peer.grh) : peer.grh.hop_limit;
    path.class_and_flow = class_and_flow_of(peer.grh);
    path.gid = wire::Address::of(peer.grh.dgid);
  }
  if (ethernet_ == nullptr) {
    path.global_and_source |= peer.src_path_bits & 0x7f;
    path.lid = peer.dlid;
    return path;
  }
  path.forced = QpPath::kForcePriority;
  path.mac = next_hop;
  ethernet_->tag(path);
  return path;
}

// Only what the step gives is filled in.
void QueuePair::take(const Step& step, const wire::Mac& next_hop) {
  using namespace option;
  const ibv_qp_attr& next = step.next;
  const bool v2 = ethernet_ != nullptr && ethernet_->speaks_v2();
  QpChange change{};
  QpContext& context = change.context;
  if (ties.type == IBV_QPT_UD || ties.type == kRawQp) {
    context.mtu_and_log_message = IBV_MTU_4096 << 5 | (ties.type == kRawQp ? 11 : 13);
    if (next.qp_state == IBV_QPS_RTR) {
      context.path = way_out();
      if (ethernet_ != nullptr) context.path.global_and_source = QpPath::kGlobal;
      set_bits(change.optional, kCounterOption | (ethernet_ != nullptr ? kPath : 0));
    }
  }
  if (change.gives(step, IBV_QP_AV, kPath | kSchedule | kCounterOption)) {
    context.path = path_to(next.ah_attr, next_hop);
    context.roce_mode = v2 ? QpContext::kRoceV2 : 0;
  }
  if (change.gives(step, IBV_QP_PKEY_INDEX, kPkey))
    context.path.pkey_index = static_cast<uint8_t>(next.pkey_index);
  if (change.gives(step, IBV_QP_TIMEOUT, kTimeout))
    context.path.timeout_and_link_type = static_cast<uint8_t>(next.timeout << 3);
  if (change.gives(step, IBV_QP_RNR_RETRY, kRnrRetriesOption))
    set_bits(context.requester, uint32_t{next.rnr_retry} << 13);
  if (change.gives(step, IBV_QP_SQ_PSN) && v2)
    context.source_port = source_port_for(ties.number, next.dest_qp_num);
  change.take_terms(step, hca_.can.log_message);
  move(state_for(next.qp_state), change, next.en_sqd_async_notify != 0);
}

void QueuePair::move(QpState to, QpChange change, bool tells_of_drain) {
  QpContext& context = change.context;
  set_bits(context.requester, QpContext::kAckFrequency);
  if (state() == QpState::reset) {
    context.placement = Placement::of(ring_);
    context.xrc_domain = ties.xrc_domain;
    if (ties.receive.entries != 0) context.record = receives_record_->name;
  }
  mellanox::QueuePair::move(to, change, tells_of_drain);
}

void QueuePair::send(const Frame& frame) {
  constexpr std::array<uint8_t, 4> kRoomForIcrc{};
  uint8_t* const start = sends.at(sends.head);
  uint8_t* const pointer = write_inline(start, sizeof(ControlSegment), frame.headers);
  const uint8_t* end = pointer + sizeof(DataSegment);
  if (frame.has_icrc) end = write_inline(start, static_cast<size_t>(end - start), kRoomForIcrc);
  write_pointer(pointer, frame.payload);

  auto& control = view<ControlSegment>(start);
  control.size = static_cast<uint32_t>(end - start) / 16;
  control.flags = frame.flags | ControlSegment::kSignaled | (frame.has_icrc ? 0 : ControlSegment::kNoIcrc);
  control.immediate = frame.last_word;
  hand_over(sends, sends.head, SendOpcode::send);
  advance(sends);
  ring();
}

// Each UAR has a page of BlueFlame, after all the UARs, with two buffers that take turns.
bool QueuePair::ring_with_copy(bool& second_buffer) {
  const uint32_t index = sends.head - 1;
  auto& control = view<ControlSegment>(sends.at(index));
  const size_t size = ((control.size & 0x3f) * sizeof(DataSegment) + kChunk - 1) & -size_t{kChunk};
  if (size > has_.blue_flame_size) return false;
  publish(control.size, control.size | ties.number << 8);
  publish(control.owner_and_opcode, control.owner_and_opcode | (index & 0xffff) << 8);
  const size_t page = (size_t{hca_.can.uars.most} + ties.uar) * Hca::kUarSize;
  hca_.doorbells.write_burst(page + (std::exchange(second_buffer, !second_buffer) ? has_.blue_flame_size : 0),
                             {reinterpret_cast<const uint64_t*>(&control), size / sizeof(uint64_t)});
  return true;
}

}  // namespace rdmapmd::mlx4
