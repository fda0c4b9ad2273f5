#include "models/connectx4/hca.h"

namespace rdmapmd::model::connectx4 {

std::vector<SendWqe::Segment> SendWqe::segments(size_t offset) const {
  require(offset <= entry.bytes.size(), "a WQE of opcode {:#x} has only {} bytes", entry[ctrl_seg::kOpcode],
          entry.bytes.size());
  std::vector<Segment> list;
  while (offset < entry.bytes.size()) {
    const uint32_t length = entry[{offset, 4, 0, 31}];
    if (!entry.has({offset, 1, 7})) {
      list.push_back(
          {{entry.wide({offset + 8, 8}), length == 0 ? 1U << 31 : length, entry[{offset + 4, 4}]}, false});
      offset += 16;
      continue;
    }
    require(offset + 4 + length <= entry.bytes.size(), "an inline segment of {} bytes at {} is too long",
            length, offset);
    if (length != 0)
      list.push_back({{reinterpret_cast<uintptr_t>(&entry.bytes[offset + 4]), length, 0}, true});
    offset += (4 + length + 15) / 16 * 16;
  }
  return list;
}

std::optional<Bytes> SendWqe::gather(const Hca& hca, uint32_t pd, size_t offset, size_t limit) const {
  Bytes bytes;
  for (const auto& [sge, is_inline] : segments(offset)) {
    require(bytes.size() + sge.length <= limit, "a packet has more than {} bytes", limit);
    for (size_t done = 0; done < sge.length; done += kPage) {
      const uint8_t* from = is_inline
                                ? reinterpret_cast<const uint8_t*>(sge.addr)
                                : hca.mkeys.translate(pd, sge.lkey, sge.addr + done, sge.length - done, 0);
      if (from == nullptr) return std::nullopt;
      bytes.insert(bytes.end(), from, from + std::min(kPage, sge.length - done));
    }
  }
  return bytes;
}

SendQueue::SendQueue(Hca& hca, const Buffer& buffer, const Attributes& attributes)
    : hca_(hca),
      buffer_(buffer),
      attributes_(attributes),
      posted_(hca.memory, attributes.record),
      watch_(buffer.watch(attributes.offset, attributes.entries * kBasicBlock)) {
  require(attributes.entries <= 1U << hca.caps.log_max_qp_sz, "the send queue has {} basic blocks",
          attributes.entries);
  require(attributes.offset % kBasicBlock == 0, "the send queue starts within a basic block");
  require_unused();
}

void SendQueue::clear() {
  wqes_.clear();
  started_ = completed_ = next_index_ = 0;
}

Block SendQueue::read(uint32_t index, size_t size) const {
  Block entry;
  while (entry.bytes.size() < size)
    std::ranges::copy(buffer_.read(offset_of(index++), kBasicBlock).bytes, std::back_inserter(entry.bytes));
  entry.bytes.resize(size);
  return entry;
}

void SendQueue::ring(uint32_t uar, const Block& doorbell) {
  const uint32_t number = attributes_.number;
  const auto end = static_cast<uint16_t>(posted_.read());
  const uint16_t oldest = wqes_.empty() ? next_index_ : wqes_.front().index();
  require(uar == attributes_.uar->number, "send queue {:#x} is rung through UAR {}", number, uar);
  require(end != next_index_, "send queue {:#x} is rung, and its doorbell record counts no new WQE", number);
  require(static_cast<uint16_t>(end - oldest) <= entries(),
          "send queue {:#x} overflows: its doorbell record is {}, and WQE {} has no CQE", number, end,
          oldest);
  hca_.card.require_published(posted_.extent(), "a send queue's doorbell record");
  while (static_cast<uint16_t>(next_index_ - oldest) < static_cast<uint16_t>(end - oldest)) fetch();
  require(next_index_ == end, "send queue {:#x}: the doorbell record ends within a WQE", number);
  require(std::ranges::equal(doorbell.bytes, wqes_.back().entry.slice(0, doorbell.bytes.size())),
          "send queue {:#x}: the doorbell is not the start of the last WQE", number);
}

void SendQueue::fetch() {
  using namespace ctrl_seg;
  constexpr uint32_t kLastFenceMode = 4;
  const Block control = read(next_index_, kSize);
  const size_t size = 16 * size_t{control[kDs]};
  require(control[kIndex] == next_index_ && control[kQpn] == attributes_.number,
          "WQE {} of send queue {:#x} has the index {} and the number {:#x}", next_index_, attributes_.number,
          control[kIndex], control[kQpn]);
  require(size != 0 && size <= hca_.caps.max_wqe_sz_sq, "a WQE has {} bytes", size);
  require(control[kFence] <= kLastFenceMode, "there is no fence mode {}", control[kFence]);
  mellanox::require_only(control, "a control segment",
                         {kIndex, kOpcode, kQpn, kDs, kFence, kSignaled, kSolicited, kImmediate});
  const SendWqe& wqe = wqes_.emplace_back(read(next_index_, size));
  last_index_ = next_index_;
  for (size_t at = 0; at < size; at += kBasicBlock)
    hca_.card.require_ordered(buffer_.extent(offset_of(next_index_++), std::min(kBasicBlock, size - at)),
                              posted_.extent(), "a send WQE");
  hca_.card.host.record(fmt::format("WQE {} {:#04x} {}B", attributes_.subject, control[kOpcode], size),
                        wqe.entry.bytes);
}

void SendQueue::check_blue_flame(size_t offset, const Block& bytes) const {
  require(std::ranges::equal(read(last_index_, offset + 8).slice(offset, 8), bytes.bytes),
          "send queue {:#x}: the BlueFlame WQE differs from the one in memory", attributes_.number);
}

// A card reads a WQE again to retransmit it, so it must stay as it is until a CQE covers it.
bool SendQueue::complete(ibv_wc_status status, uint32_t length) {
  const SendWqe& wqe = wqes_[completed_++];
  if (status == IBV_WC_SUCCESS && !wqe.entry.has(ctrl_seg::kSignaled)) return true;
  Block entry =
      Block(cqe::kSize).set(cqe::kSendOpcode, wqe.entry[ctrl_seg::kOpcode]).set(cqe::kWqeIndex, wqe.index());
  entry.set(cqe::kQpn, attributes_.number).set(cqe::kSrqnOrUserIndex, attributes_.user_index.value_or(0));
  if (wqe.opcode() == WqeOpcode::read) entry.set(cqe::kByteCount, length);
  for (; completed_ != 0; --completed_, --started_, wqes_.pop_front())
    if (const SendWqe& covered = wqes_.front();
        read(covered.index(), covered.entry.bytes.size()).bytes != covered.entry.bytes)
      throw Violation("send queue {:#x}: WQE {} has changed before its completion", attributes_.number,
                      covered.index());
  return attributes_.cq->push(std::move(entry), status, false);
}

}  // namespace rdmapmd::model::connectx4
