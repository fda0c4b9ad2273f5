#include "models/connectx4/hca.h"
#include "models/connectx4/ip_packet.h"

namespace rdmapmd::model::connectx4 {
namespace {

// The input of the commands for an RQ or an SQ, which have its context at 0x20.
namespace raw_queue {
constexpr Field kCurrentState = bits(0x40, 4), kState = bits(0x108, 4), kUserIndex = bits(0x128, 24),
                kCq = bits(0x148, 24);
constexpr Field kRqKeepsVlan = bits(0x103, 1), kRqFlushes = bits(0x10d, 1), kRqCounterSet = bits(0x160, 8);
constexpr Field kSqFlushes = bits(0x103, 1), kSqInlineMode = bits(0x105, 3), kSqTisCount = bits(0x200, 16),
                kSqTis = bits(0x268, 24);
}  // namespace raw_queue

// Linux's struct mlx5_wqe_eth_seg, which follows the control segment.
namespace eth_seg {
constexpr size_t kHeader = 0x1e;
constexpr Field kL4Checksum{0x14, 1, 7}, kL3Checksum{0x14, 1, 6, 1}, kMss{0x16, 2},
    kHeaderSize{0x1c, 2, 0, 10};
}  // namespace eth_seg

// Linux's raw packet QPs make every change of state but that from error to ready.
WqState next_state(WqState state, const Input& in) {
  const auto from = static_cast<WqState>(in[raw_queue::kCurrentState]),
             to = static_cast<WqState>(in[raw_queue::kState]);
  in.require_size(Hca::kPageList);
  if (from != state)
    throw CommandError(Status::bad_resource_state, "the queue is in state {}", static_cast<int>(state));
  require(to == WqState::reset || to == WqState::error || (to == WqState::ready && from != WqState::error),
          "the queue cannot go from state {} to {}", static_cast<int>(from), static_cast<int>(to));
  return to;
}

}  // namespace

// Linux has an RQ of one WQE that only drops frames, and that names no PD.
Rq::Rq(uint32_t number, Hca& hca, const Input& in)
    : number_(number),
      hca_(hca),
      cq_(hca.cqs[in[raw_queue::kCq]]),
      counters_(hca.counter_set(in[raw_queue::kRqCounterSet])),
      user_index_(hca.user_index_of(in[raw_queue::kUserIndex])),
      strips_vlan_(!in.has(raw_queue::kRqKeepsVlan)),
      flushes_(in.has(raw_queue::kRqFlushes)) {
  const Input context = in.at(wq::kInCommand);
  const uint32_t entries = 1U << context[wq::kLogSize];
  const size_t stride = size_t{1} << context[wq::kLogStride];
  require(context[wq::kType] == wq::kCyclic, "an RQ that is not cyclic is not modelled");
  context.accept({wq::kEndPadding});
  pd_ = entries == 1 ? hca.pds.unless_zero(context[wq::kPd]) : hca.pds[context[wq::kPd]];
  buffer_.emplace(hca.memory, wq::pages_of(in), entries * stride, false);
  ring_.emplace(hca, *buffer_, entries, stride, context.wide(wq::kRecord));
}

void Rq::modify(const Input& in) {
  const WqState next = next_state(state_, in);
  if (next == WqState::reset) ring_->clear();
  state_ = next;
  work();
}

// Receive WQEs are posted without a doorbell, so an RQ in the error state keeps polling for more to flush.
void Rq::work() {
  if (state_ != WqState::error || !flushes_) return;
  while (const auto wqe = ring_->peek()) {
    ring_->take();
    complete(Block(cqe::kSize), {.wr_id = wqe->index, .status = IBV_WC_WR_FLUSH_ERR});
  }
  hca_.pending_rqs.insert(number_);
}

void Rq::receive(const RxFrame& rx) {
  if (state_ != WqState::ready) return;
  Block frame, entry(cqe::kSize);
  frame.bytes = rx.frame;
  if (rx.vlan_tag && strips_vlan_) entry.set(cqe::kHasVlan, 1).set(cqe::kVlanTag, *rx.vlan_tag);
  if (rx.vlan_tag && !strips_vlan_) mellanox::insert_vlan_tag(frame.bytes, *rx.vlan_tag);
  const auto wc = ring_->scatter(hca_, pd_ ? pd_->number : 0, frame.bytes);
  if (!wc) return counters_->stats.add(transport::Stat::rx_drop_no_receive);
  if (const auto ip = IpPacket::in(frame)) entry.set(cqe::kChecksum, ip->sum(frame));
  if (complete(std::move(entry), *wc) && wc->status == IBV_WC_SUCCESS) return;
  state_ = WqState::error;
  work();
}

bool Rq::complete(Block entry, const ibv_wc& wc) {
  entry.set(cqe::kOpcode, cqe::kSend)
      .set(cqe::kQpn, number_)
      .set(cqe::kSrqnOrUserIndex, user_index_.value_or(0));
  entry.set(cqe::kWqeIndex, wc.wr_id).set(cqe::kByteCount, wc.byte_len);
  return cq_->push(std::move(entry), wc.status, false);
}

Tis::Tis(uint32_t /*number*/, Hca& hca, const Input& in)
    : transport_domain(hca.transport_domains[in[bits(0x228, 24)]]) {
  in.require_size(0xc0);
  in.accept({bits(0x10c, 4)});  // the priority
}

Sq::Sq(uint32_t number, Hca& hca, const Input& in)
    : number_(number), hca_(hca), flushes_(in.has(raw_queue::kSqFlushes)) {
  const Input context = in.at(wq::kInCommand);
  const uint32_t entries = 1U << context[wq::kLogSize];
  require(context[wq::kType] == wq::kCyclic && context[wq::kLogStride] == 6,
          "an SQ must be a ring of basic blocks");
  require(in[raw_queue::kSqTisCount] <= 1, "an SQ has several TISes");
  if (in.has(raw_queue::kSqTisCount)) tis_ = hca.tises[in[raw_queue::kSqTis]];
  // Linux gives its interface's SQs the vport's inline mode, and those of raw packet QPs none.
  if (hca.caps.inline_mode == Capabilities::InlineMode::vport_context)
    require(in[raw_queue::kSqInlineMode] <= Port::kInlineL2, "the SQ's inline mode is not the vport's");
  pd_ = hca.pds[context[wq::kPd]];
  buffer_.emplace(hca.memory, wq::pages_of(in), entries * SendQueue::kBasicBlock, false);
  queue_.emplace(hca, *buffer_,
                 SendQueue::Attributes{number, 0, entries, context.wide(wq::kRecord) + 4,
                                       hca.uars[context[wq::kUar]], hca.cqs[in[raw_queue::kCq]],
                                       hca.user_index_of(in[raw_queue::kUserIndex]), "ethernet"});
}

void Sq::modify(const Input& in) {
  state_ = next_state(state_, in);
  if (state_ == WqState::reset) queue_->clear();
}

SendQueue& Sq::ring(uint32_t uar, const Block& doorbell) {
  require(state_ != WqState::reset, "SQ {:#x} is rung before it is ready", number_);
  queue_->ring(uar, doorbell);
  hca_.pending_sqs.insert(number_);
  return *queue_;
}

void Sq::work() {
  while (queue_->has_waiting() && (state_ == WqState::ready || flushes_)) {
    const SendWqe& wqe = queue_->start();
    const ibv_wc_status status = state_ != WqState::ready         ? IBV_WC_WR_FLUSH_ERR
                                 : wqe.opcode() == WqeOpcode::nop ? IBV_WC_SUCCESS
                                                                  : send(wqe);
    if (!queue_->complete(status) || status != IBV_WC_SUCCESS) state_ = WqState::error;
  }
}

ibv_wc_status Sq::send(const SendWqe& wqe) {
  using namespace eth_seg;
  constexpr size_t kL2Bytes = 18;  // an Ethernet header with a VLAN tag
  const bool is_lso = wqe.opcode() == WqeOpcode::lso;
  require(is_lso || wqe.opcode() == WqeOpcode::send, "opcode {:#x} is not modelled on an SQ",
          wqe.entry[ctrl_seg::kOpcode]);
  require(tis_ && wqe.entry.bytes.size() > kHeader, "SQ {:#x} has no TIS, or a WQE has no Ethernet segment",
          number_);
  Block segment = wqe.entry;
  segment.bytes.resize(kHeader);
  std::fill_n(segment.bytes.begin(), ctrl_seg::kSize, 0);
  mellanox::require_only(segment, "an Ethernet segment",
                         {kL4Checksum, kL3Checksum, kHeaderSize, is_lso ? kMss : kHeaderSize});
  const size_t header = segment[kHeaderSize];
  require(header >= kL2Bytes || hca_.caps.inline_mode == Capabilities::InlineMode::not_required,
          "a frame has only {} bytes inline", header);
  const auto rest =
      wqe.gather(hca_, pd_->number, (kHeader + header + 15) / 16 * 16, is_lso ? 1U << kLogMaxLso : kMaxMtu);
  if (!rest) return IBV_WC_LOC_PROT_ERR;

  Block start;
  std::ranges::copy(wqe.entry.slice(kHeader, header), std::back_inserter(start.bytes));
  if (!is_lso) std::ranges::copy(*rest, std::back_inserter(start.bytes));
  for (Block& frame : is_lso ? split_for_lso(start, *rest, segment[kMss]) : std::vector{start}) {
    require(frame.bytes.size() >= sizeof(wire::Ethernet), "a frame has {} bytes", frame.bytes.size());
    if (const auto ip = IpPacket::in(frame)) {
      if (segment.has(kL3Checksum)) ip->fill_ip_checksum(frame);
      if (segment.has(kL4Checksum)) ip->fill_transport_checksum(frame);
    }
    hca_.port.send_frame(std::move(frame.bytes));
  }
  return IBV_WC_SUCCESS;
}

}  // namespace rdmapmd::model::connectx4
