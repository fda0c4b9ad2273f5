#include "mthca/base/hw_qp.h"

namespace rdmapmd::mthca {

HwQp::HwQp(Hca& hca, const InfinibandPort& port, const Attr& qp_attr)
    : HcrQp(hca, qp_attr, true),
      port_(port),
      log_sq_stride_(log2_of(attr.sq.stride)),
      sq_db_(hca.alloc_db_record(DoorbellRecord::Kind::sq, attr.uar, attr.number)) {
  init_wqes();
}

// The HCA follows the links beyond the posted WQEs, so each queue is linked into a circle from the start
// (mthca_alloc_qp_common).
void HwQp::init_wqes() noexcept {
  const auto [entries, stride] = attr.rq;
  for (uint32_t index = 0; index < entries; ++index) {
    uint8_t* wqe = buffer_.data() + size_t{index} * stride;
    view<NextSegment>(wqe) = {(index + 1) % entries * stride, stride / 16};
    std::fill_n(&view<DataSegment>(wqe + sizeof(NextSegment)), rq.max_sge,
                DataSegment{0, DataSegment::kInvalidLkey, 0});
  }
  for (uint32_t index = 0; index < attr.sq.entries; ++index)
    view<NextSegment>(sq.at(index)) = {static_cast<uint32_t>(sq.at(index + 1) - wqe_base())};
  sq_db_->set(doorbell_head_ = 0);
}

// Fills in the fixed fields and those that `change` sets, as __mthca_modify_qp does.
void HwQp::modify(const QpModify& change, const wire::Mac& /*next_hop*/) {
  using namespace optpar;
  const ibv_qp_attr& next = change.next;
  const IcmTable& rdb = hca_.profile.rdmarc;
  QpParam<QpContext> param{
      .context = {.flags = QpContext::kDe,
                  .wqe_lkey = buffer_.lkey(),
                  .params1 = QpContext::kAckReqFreqAndFlightLimit | QpContext::kSwe,
                  .snd_wqe_base = sq_offset_,
                  .snd_db_index = static_cast<uint32_t>(sq_db_->address_or_index),
                  .params2 = QpContext::kRsc,
                  .ra_buff_index = static_cast<uint32_t>(rdb.at(attr.number % rdb.entries)),
                  .rcv_db_index = static_cast<uint32_t>(rq_db_->address_or_index)}};
  QpContext& context = param.context;
  QpPath& path = context.pri_path;
  if (param.sets(change, IBV_QP_AV, kPrimaryAddrPath)) {
    const DatagramSegment address = datagram_segment(next.ah_attr, port_.number, attr.pd);
    path = {.g_mylmc = address.g_slid,
            .lid = address.lid,
            .gid_index = address.gid_index,
            .rate = static_cast<Hca&>(hca_).rate_code(next.ah_attr.static_rate, port_.attributes()),
            .hop_limit = address.hop_limit,
            .sl_tclass_flowlabel = address.sl_tclass_flowlabel,
            .gid = address.gid};
  }
  if (attr.type == IBV_QPT_UD || attr.type == kMlxQpType) context.mtu_msgmax = IBV_MTU_2048 << 5 | 11;
  if (attr.type == IBV_QPT_RC && param.sets(change, IBV_QP_DEST_QPN, kSchedQueue))
    context.sched_queue = QpContext::kUserSchedQueue;
  if (attr.type == kMlxQpType || param.sets(change, IBV_QP_PORT, kOptparPortNum)) path.port = port_.number;
  if (param.sets(change, IBV_QP_PKEY_INDEX, kPkeyIndex))
    path.pkey_index = static_cast<uint8_t>(next.pkey_index);
  if (param.sets(change, IBV_QP_TIMEOUT, kAckTimeout)) path.ackto = static_cast<uint8_t>(next.timeout << 3);
  if (param.sets(change, IBV_QP_RNR_RETRY, kOptparRnrRetry))
    path.rnr_retry = context.alt_path.rnr_retry = static_cast<uint8_t>(next.rnr_retry << 5);
  if (param.sets(change, IBV_QP_MAX_QP_RD_ATOMIC) && next.max_rd_atomic != 0)
    set_bits(context.params1, QpContext::kSreSae);
  param.set_common_fields(change, hca_.caps.log_max_msg);
  transition_to(to_hw_state(next.qp_state), param, next.en_sqd_async_notify != 0);
}

void HwQp::send(const MlxPacket& packet) {
  uint8_t* const start = sq.at(sq.head);
  auto& next_segment = view<NextSegment>(start);
  next_segment.flags = packet.flags | NextSegment::kCqUpdate;
  next_segment.immediate = packet.rlid_word;
  uint8_t* const icrc =
      write_data_segment(write_data_segment(start + sizeof next_segment, packet.headers_sge), packet.payload);
  link_wqe(sq, start, close_inline_segment(icrc, sizeof(Be32)), wqe_base(), SendOpcode::send, 0);
  ring_doorbell();
}

// A doorbell covers up to 255 WQEs, and repeats the opcode, size and fence of the first one.
void HwQp::ring_doorbell() {
  constexpr size_t kSendDoorbell = 0x10;
  constexpr uint32_t kMaxWqesPerDoorbell = 255, kFence = 1 << 5;
  while (doorbell_head_ != sq.head) {
    const auto& next_segment = view<NextSegment>(sq.at(doorbell_head_ - 1));
    const uint32_t count = std::min(sq.head - doorbell_head_, kMaxWqesPerDoorbell);
    const uint32_t doorbell_high = count << 24 | (doorbell_head_ & 0xffff) << 8 |
                                   ((next_segment.ee_nds & NextSegment::kFence) != 0 ? kFence : 0) |
                                   (next_segment.nda_op & NextSegment::kOpcodeBits);
    sq_db_->set((doorbell_head_ += count) & 0xffff);
    hca_.doorbells.write(
        pci::Register64{attr.uar * Hca::kUarSize + kSendDoorbell},
        uint64_t{doorbell_high} << 32 | attr.number << 8 | (next_segment.ee_nds & NextSegment::kSizeBits));
  }
}

}  // namespace rdmapmd::mthca
