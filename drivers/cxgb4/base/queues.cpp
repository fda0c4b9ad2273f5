#include "cxgb4/base/queues.h"

namespace rdmapmd::cxgb4 {

namespace {

// An RSS header, a message, and the fields of Linux's struct rsp_ctrl.
struct IqEntry {
  static constexpr uint8_t kFreeListBuffer = 0, kInterrupt = 2;

  CplOpcode opcode;
  std::array<uint8_t, 7> rest_of_rss_header;
  std::array<uint8_t, Message::kInlineSize> message;
  Be32 length_or_qid;
  uint8_t generation_and_type;
};

}  // namespace

IngressQueue::IngressQueue(Hca& hca, const Port& port, Role role, uint32_t vector)
    : hca_(hca), ring_(hca, 1024), context_(allocate(port, role, vector)), free_(hca.chip, [this] {
        hca_.chip.run({CmdOpcode::IQ, CmdHeader::kExec, CmdHeader::kOwnPf, CmdHeader::kFree},
                      IqCmd{0, context_.iqid, free_list_ ? context_.fl0id : Be16(0xffff), 0xffff});
      }) {
  ring_.attach(id());
  if (!free_list_) return;
  free_list_->attach(context_.fl0id);
  refill_free_list();
}

// FW_IQ_CMD (Linux: t4_sge_alloc_rxq, t4_iq_free).
IqCmd IngressQueue::allocate(const Port& port, Role role, uint32_t vector) {
  constexpr uint32_t kIqAsynch = 1 << 28, kUpdateByInterrupt = 1 << 12, kFlPadEnable = 1 << 2;
  constexpr uint16_t kGtsMode = 1 << 14, kFetchBurstMax256 = 2 << 4;
  bytes_.reserve(role == Role::with_free_list ? kMaxMessageSize : Message::kInlineSize);
  IqCmd command{.iq = ring_.config((role == Role::firmware_events ? kIqAsynch : 0) |
                                       uint32_t{port.viid} << 16 | kUpdateByInterrupt | vector,
                                   static_cast<uint16_t>(kGtsMode | port.channel << 12))};
  if (role == Role::with_free_list) {
    buffers_.emplace(hca_.dma, size_t{kBuffers} * hca_.params.fl_buffer_size);
    command.fl0 =
        free_list_.emplace(hca_, kBuffers / kBuffersPerDesc).config(kFlPadEnable, kFetchBurstMax256);
  }
  return hca_.chip
      .run({CmdOpcode::IQ, CmdHeader::kWriteExec, CmdHeader::kOwnPf, CmdHeader::kAlloc | CmdHeader::kStart},
           command)
      .body;
}

// Linux's process_responses reads an IQ in the same way.
std::optional<Message> IngressQueue::next() {
  const uint8_t* head = ring_.peek();
  if (head == nullptr) return std::nullopt;
  const IqEntry entry = view<IqEntry>(head);
  const uint8_t type = entry.generation_and_type >> 4 & 3;
  ring_.pop();
  ring_.publish();
  ring_.release();
  if (type == IqEntry::kInterrupt) return Message{Message::kCqNotification, entry.length_or_qid};
  const uint32_t size =
      type == IqEntry::kFreeListBuffer ? entry.length_or_qid & INT32_MAX : Message::kInlineSize;
  if (size > bytes_.capacity() || size < hca_.params.packet_shift ||
      (type == IqEntry::kFreeListBuffer && !buffers_)) {
    hca_.chip.mark_failed("it reports a message that fits no buffer");
    return std::nullopt;
  }
  if (type == IqEntry::kFreeListBuffer)
    copy_from_buffers(size);
  else
    bytes_.assign(entry.message.begin(), entry.message.end());
  if (entry.opcode == CPL_RX_PKT)
    return Message{entry.opcode, 0, std::span(bytes_).subspan(hca_.params.packet_shift)};
  bytes_.resize(std::max(bytes_.size(), Message::kInlineSize));
  return Message{entry.opcode, view<Be32>(bytes_.data()) & 0xffffff, bytes_};
}

void IngressQueue::copy_from_buffers(uint32_t size) {
  const uint32_t each = hca_.params.fl_buffer_size;
  for (bytes_.clear(); bytes_.size() < size; ++fl_cidx_) {
    const uint8_t* buffer = buffers_->data() + size_t{fl_cidx_ % kBuffers} * each;
    bytes_.insert(bytes_.end(), buffer, buffer + std::min<size_t>(each, size - bytes_.size()));
  }
  refill_free_list();
}

// One descriptor stays empty, because a full free list would look empty to the card.
void IngressQueue::refill_free_list() {
  while (fl_pidx_ - fl_cidx_ + 2 * kBuffersPerDesc <= kBuffers)
    free_list_->push([this](uint8_t* desc) {
      for (Be64& address : view<std::array<Be64, kBuffersPerDesc>>(desc))
        address = buffers_->address() + uint64_t{fl_pidx_++ % kBuffers} * hca_.params.fl_buffer_size;
      return kDescSize;
    });
  free_list_->ring(false);
}

EgressQueue::EgressQueue(Hca& hca, const Port& port, CmdOpcode kind, const IngressQueue& replies)
    : hca_(hca), kind_(kind), ring_(hca, 1024), eqid_(allocate(port, replies)), free_(hca.chip, [this] {
        const CmdHeader header{kind_, CmdHeader::kExec, CmdHeader::kOwnPf, CmdHeader::kFree};
        if (kind_ == CmdOpcode::EQ_ETH)
          hca_.chip.run(header, EqEthCmd{{eqid_}});
        else
          hca_.chip.run(header, EqCmd{eqid_});
      }) {
  ring_.attach(eqid_);
}

// FW_EQ_CTRL_CMD, FW_EQ_OFLD_CMD or FW_EQ_ETH_CMD (Linux: t4_sge_alloc_ctrl_txq, t4_sge_alloc_ofld_txq,
// t4_sge_alloc_eth_txq). Returns the EQID.
uint32_t EgressQueue::allocate(const Port& port, const IngressQueue& replies) {
  constexpr uint32_t kRelaxedOrderingAndStatusPage = 1 << 22 | 2 << 20, kAutoEqueqe = 1 << 30,
                     kEqidMask = 0xfffff;
  constexpr uint16_t kFetchBurstMax512 = 3 << 4, kCidxFlushThreshold32 = 5;
  const CmdHeader header{kind_, CmdHeader::kWriteExec, CmdHeader::kOwnPf,
                         CmdHeader::kAlloc | CmdHeader::kStart};
  const EqCmd command{
      .cmpliqid_and_eqid = kind_ == CmdOpcode::EQ_CTRL ? uint32_t{replies.id()} << 20 : 0,
      .ring = ring_.config(kRelaxedOrderingAndStatusPage | uint32_t{port.channel} << 16 | replies.id(),
                           kFetchBurstMax512 | kCidxFlushThreshold32)};
  if (kind_ != CmdOpcode::EQ_ETH) return hca_.chip.run(header, command).body.cmpliqid_and_eqid & kEqidMask;
  const EqEthCmd eth_command{command, kAutoEqueqe | uint32_t{port.viid} << 16};
  return hca_.chip.run(header, eth_command).body.common.cmpliqid_and_eqid & kEqidMask;
}

void EgressQueue::post(std::span<const std::byte> wr) {
  Chip& chip = hca_.chip;
  if (!pci::wait_until(std::chrono::seconds(10),
                       [&] { return chip.has_failed() || ring_.room() >= descs_for(wr.size()); }))
    chip.mark_failed("an egress queue has been full for 10 s");
  if (chip.has_failed()) return;
  ring_.push([&](uint8_t* desc) {
    std::memset(desc, 0, size_t{kDescSize} * descs_for(wr.size()));
    std::memcpy(desc, wr.data(), wr.size());
    return wr.size();
  });
  ring_.ring();
}

}  // namespace rdmapmd::cxgb4
