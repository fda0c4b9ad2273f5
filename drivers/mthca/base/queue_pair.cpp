#include "mthca/base/queue_pair.h"

namespace rdmapmd::mthca {

QueuePair::QueuePair(Hca& hca, const InfinibandPort& port, const Ties& own_ties)
    : mellanox::QueuePair(hca, own_ties, true),
      port_(port),
      log_send_stride_(log2_of(ties.send.stride)),
      sends_record_(hca.make_record(Record::Kind::sends, ties.uar, ties.number)) {
  clear();
}

// The card follows the links ahead of what is posted, so each ring is a circle from the start.
void QueuePair::clear() noexcept {
  const auto [entries, stride] = ties.receive;
  for (uint32_t index = 0; index < entries; ++index) {
    uint8_t* entry = ring_.data() + size_t{index} * stride;
    view<LinkSegment>(entry) = {(index + 1) % entries * stride, stride / 16};
    std::fill_n(&view<DataSegment>(entry + sizeof(LinkSegment)), receives.max_sge,
                DataSegment{0, DataSegment::kEndOfList, 0});
  }
  for (uint32_t index = 0; index < ties.send.entries; ++index)
    view<LinkSegment>(sends.at(index)) = {static_cast<uint32_t>(sends.at(index + 1) - base())};
  sends_record_->set(rung_ = 0);
}

// Only what the step gives is filled in, beside the ties.
void QueuePair::take(const Step& step, const wire::Mac& /*next_hop*/) {
  using namespace option;
  const ibv_qp_attr& next = step.next;
  const Table& fetches = hca_.layout.fetches;
  QpChange<QpContext> change{
      .context = {.flags = QpContext::kSendsEvents,
                  .ring_key = ring_.key(),
                  .requester = QpContext::kPace | QpContext::kWrites,
                  .send_offset = send_offset_,
                  .send_record = static_cast<uint32_t>(sends_record_->name),
                  .responder = QpContext::kCompletesReceives,
                  .fetch_memory = static_cast<uint32_t>(fetches.at(ties.number % fetches.entries)),
                  .receive_record = static_cast<uint32_t>(receives_record_->name)}};
  QpContext& context = change.context;
  QpPath& path = context.path;
  if (change.gives(step, IBV_QP_AV, kPath)) {
    const DatagramSegment address = datagram_segment(next.ah_attr, port_.number, ties.pd);
    path = {.global_and_path_bits = address.global_and_path_bits,
            .lid = address.lid,
            .gid_index = address.gid_index,
            .rate = static_cast<Hca&>(hca_).rate_code(next.ah_attr.static_rate, port_.attributes()),
            .hop_limit = address.hop_limit,
            .level_class_and_flow = address.level_class_and_flow,
            .gid = address.gid};
  }
  if (ties.type == IBV_QPT_UD || ties.type == kRawQp) context.mtu_and_log_message = IBV_MTU_2048 << 5 | 11;
  if (ties.type == IBV_QPT_RC && change.gives(step, IBV_QP_DEST_QPN, kSchedule))
    context.schedule = QpContext::kApplicationSchedule;
  if (ties.type == kRawQp || change.gives(step, IBV_QP_PORT, kPortOption)) path.port = port_.number;
  if (change.gives(step, IBV_QP_PKEY_INDEX, kPkey)) path.pkey_index = static_cast<uint8_t>(next.pkey_index);
  if (change.gives(step, IBV_QP_TIMEOUT, kTimeout)) path.timeout = static_cast<uint8_t>(next.timeout << 3);
  if (change.gives(step, IBV_QP_RNR_RETRY, kRnrRetriesOptions))
    path.rnr_retries = context.alternate_path.rnr_retries = static_cast<uint8_t>(next.rnr_retry << 5);
  if (change.gives(step, IBV_QP_MAX_QP_RD_ATOMIC) && next.max_rd_atomic != 0)
    set_bits(context.requester, QpContext::kFetches);
  change.take_terms(step, hca_.can.log_message);
  move(state_for(next.qp_state), change, next.en_sqd_async_notify != 0);
}

void QueuePair::send(const Frame& frame) {
  uint8_t* const start = sends.at(sends.head);
  auto& first = view<LinkSegment>(start);
  first.flags = frame.flags | LinkSegment::kSignaled;
  first.immediate = frame.last_word;
  uint8_t* const icrc =
      write_pointer(write_pointer(start + sizeof first, frame.copy_of_headers), frame.payload);
  link(sends, start, close_inline_segment(icrc, sizeof(Be32)), base(), SendOpcode::send, 0);
  ring();
}

// A doorbell counts up to 255 requests, and repeats the link to the first.
void QueuePair::ring() {
  constexpr size_t kDoorbell = 0x10;
  constexpr uint32_t kMost = 255, kFence = 1 << 5;
  while (rung_ != sends.head) {
    const auto& first = view<LinkSegment>(sends.at(rung_ - 1));
    const uint32_t count = std::min(sends.head - rung_, kMost);
    const uint32_t what = count << 24 | (rung_ & 0xffff) << 8 |
                          ((first.next_size & LinkSegment::kFence) != 0 ? kFence : 0) |
                          (first.next_offset_and_opcode & LinkSegment::kOpcodeBits);
    sends_record_->set((rung_ += count) & 0xffff);
    hca_.doorbells.write(
        pci::Register64{ties.uar * Hca::kUarSize + kDoorbell},
        uint64_t{what} << 32 | ties.number << 8 | (first.next_size & LinkSegment::kSizeBits));
  }
}

}  // namespace rdmapmd::mthca
