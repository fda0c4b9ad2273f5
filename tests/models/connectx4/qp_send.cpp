// The execution of a QP's send WQEs.
#include "models/connectx4/hca.h"

namespace rdmapmd::model::connectx4 {
namespace {

constexpr size_t kSegment = 16;

// Linux's struct mlx5_av, which follows the control segment of a datagram.
namespace av {
constexpr size_t kRemoteMac = 0x24, kRemoteGid = 0x30, kEnd = 0x40;
constexpr Field kQkey{0x10, 4}, kUseOwnQkey{0x10, 1, 7}, kExtended{0x18, 1, 7}, kRemoteQpn{0x19, 3},
    kPriority{0x1c, 1, 1, 3}, kUdpSourcePort{0x1e, 2}, kTrafficClass{0x2a, 1}, kHopLimit{0x2b, 1},
    kGidIndex{0x2c, 4, 20, 8}, kFlowLabel{0x2c, 4, 0, 20};
}  // namespace av

// Decodes the opcode of a connected QP's WQE, and the segments for it that start at `at`. Returns the offset
// of the first data segment.
size_t decode_request(const SendWqe& wqe, size_t at, ibv_send_wr& wr) {
  const Block& entry = wqe.entry;
  const auto remote = [&](ibv_wr_opcode opcode, size_t segments) {
    require(entry.bytes.size() >= at + segments * kSegment, "a WQE lacks its remote address or its operands");
    require(!entry.has({at + 12, 4}), "a remote address segment has reserved bits set");
    wr.opcode = opcode;
    wr.wr.rdma = {entry.wide({at, 8}), entry[{at + 8, 4}]};
    return at + segments * kSegment;
  };
  wr.imm_data = entry.raw<uint32_t>(ctrl_seg::kImmediate.offset);
  switch (wqe.opcode()) {
    case WqeOpcode::send_with_invalidate:
      wr.opcode = IBV_WR_SEND_WITH_INV, wr.invalidate_rkey = entry[ctrl_seg::kImmediate];
      return at;
    case WqeOpcode::send: wr.opcode = IBV_WR_SEND; return at;
    case WqeOpcode::send_with_immediate: wr.opcode = IBV_WR_SEND_WITH_IMM; return at;
    case WqeOpcode::write: return remote(IBV_WR_RDMA_WRITE, 1);
    case WqeOpcode::write_with_immediate: return remote(IBV_WR_RDMA_WRITE_WITH_IMM, 1);
    case WqeOpcode::read: return remote(IBV_WR_RDMA_READ, 1);
    case WqeOpcode::compare_swap:
    case WqeOpcode::fetch_add: {
      const bool adds = wqe.opcode() == WqeOpcode::fetch_add;
      const size_t end = remote(adds ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP, 2);
      const uint64_t swap_or_add = entry.wide({at + 16, 8});
      wr.wr.atomic = {entry.wide({at, 8}), adds ? swap_or_add : entry.wide({at + 24, 8}), swap_or_add,
                      entry[{at + 8, 4}]};
      return end;
    }
    default: throw Violation("there is no opcode {:#x}", entry[ctrl_seg::kOpcode]);
  }
}

}  // namespace

SendQueue& Qp::ring(uint32_t uar, const Block& doorbell) {
  require(sq_ && state_ >= State::rts, "QP {:#x} is rung before RTS, or has no send queue", number);
  sq_->ring(uar, doorbell);
  hca_.pending_qps.insert(number);
  return *sq_;
}

void Qp::work() {
  while (sq_ && sq_->has_waiting() && (!transport_ || sq_->in_progress() < transport_entries_)) {
    const SendWqe& wqe = sq_->start();
    if (wqe.opcode() == WqeOpcode::umr) Mkeys::check_umr(wqe);
    if (state_ != State::rts) {
      complete_send(IBV_WC_WR_FLUSH_ERR);
    } else if (transport_) {
      post(wqe);
    } else if (kind == Kind::umr) {
      require(wqe.opcode() == WqeOpcode::umr, "the UMR QP is given another WQE");
      const bool is_done = hca_.mkeys.execute_umr(std::nullopt, number, wqe);
      complete_send(is_done ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR);
      if (!is_done) fail(std::nullopt);
    } else {
      const ibv_wc_status status = wqe.opcode() == WqeOpcode::nop ? IBV_WC_SUCCESS : send_datagram(wqe);
      if (status != IBV_WC_SUCCESS) state_ = State::sqe;
      complete_send(status);
    }
  }
  if (state_ != State::error || !rq_) return;
  while (const auto wqe = rq_->peek()) {
    rq_->take();
    complete_receive({.wr_id = wqe->index, .status = IBV_WC_WR_FLUSH_ERR}, true);
  }
  // Receive WQEs are posted without a doorbell, so keep polling for more to flush.
  hca_.pending_qps.insert(number);
}

// Every WR is signaled, so that the transport frees its slot. The send queue decides which get a CQE.
void Qp::post(const SendWqe& wqe) {
  constexpr uint32_t kSmallFence = 1;
  const uint32_t fence = wqe.entry[ctrl_seg::kFence];
  require(!std::exchange(follows_umr_, wqe.opcode() == WqeOpcode::umr) || fence != 0,
          "QP {:#x}: the WQE after a UMR has no fence", number);
  ibv_mw window{};
  ibv_send_wr wr{.send_flags = IBV_SEND_SIGNALED |
                               (wqe.entry.has(ctrl_seg::kSolicited) ? unsigned{IBV_SEND_SOLICITED} : 0) |
                               (fence > kSmallFence ? unsigned{IBV_SEND_FENCE} : 0)};
  std::vector<ibv_sge> list;
  if (wqe.opcode() == WqeOpcode::umr || wqe.opcode() == WqeOpcode::nop) {
    wr.opcode = IBV_WR_BIND_MW;
    wr.bind_mw = {&window, 0, {.addr = reinterpret_cast<uintptr_t>(&wqe)}};
  } else {
    const auto segments = wqe.segments(decode_request(wqe, ctrl_seg::kSize + (is_xrc() ? kSegment : 0), wr));
    const auto inlined =
        static_cast<size_t>(std::ranges::count(segments, true, &SendWqe::Segment::is_inline));
    uint64_t length = 0;
    for (const SendWqe::Segment& segment : segments) length += list.emplace_back(segment.sge).length;
    require(inlined == 0 || inlined == list.size(), "a mix of inline and pointer segments is not modelled");
    require(inlined == 0 || wqe.opcode() < WqeOpcode::read, "a read or an atomic has inline data");
    require(length <= uint64_t{1} << context_[qpc::kLogMsgMax], "a message has {} bytes", length);
    require(wqe.opcode() <= WqeOpcode::read || hca_.settings.host_endian_atomics,
            "an atomic's result would be big-endian, because SET_HCA_CAP has not asked for the host's order");
    if (is_xrc()) wr.qp_type.xrc.remote_srqn = wqe.entry[{ctrl_seg::kSize, 4}];
    if (inlined != 0) wr.send_flags |= IBV_SEND_INLINE;
  }
  wr.sg_list = list.data();
  wr.num_sge = static_cast<int>(list.size());
  if (int error = 0; (*transport_)->post_send({&wr, 1}, error) != 1)
    throw Violation("QP {:#x} cannot take WQE {}: {}", number, wqe.index(), std::strerror(error));
}

ibv_wc_status Qp::send_datagram(const SendWqe& wqe) {
  const Block& entry = wqe.entry;
  const bool has_immediate = wqe.opcode() == WqeOpcode::send_with_immediate;
  require(has_immediate || wqe.opcode() == WqeOpcode::send, "QP {:#x} has no opcode {:#x}", number,
          entry[ctrl_seg::kOpcode]);
  const auto payload = wqe.gather(hca_, pd(), av::kEnd,
                                  std::min(128U << context_[qpc::kMtu], 1U << context_[qpc::kLogMsgMax]));
  require(entry.has(av::kExtended), "an address vector is not marked as the long kind");
  if (!payload) return IBV_WC_LOC_PROT_ERR;
  Path path{.destination = entry.raw<wire::Address>(av::kRemoteGid),
            .gid_index = entry[av::kGidIndex],
            .options = {static_cast<uint16_t>(entry[av::kUdpSourcePort]),
                        static_cast<uint8_t>(entry[av::kTrafficClass]),
                        static_cast<uint8_t>(entry[av::kHopLimit]), entry[av::kFlowLabel]},
            .sl = entry[av::kPriority],
            .next_hop = entry.raw<wire::Mac>(av::kRemoteMac)};
  hca_.port.finish_path(path);

  const transport::Connection connection{
      .keys = hca_.mkeys, .stats = counters_->stats, .dest_qp_num = entry[av::kRemoteQpn]};
  wire::TxPacket& packet =
      hca_.batch.add(connection, {.opcode = wire::Opcode{static_cast<uint8_t>(has_immediate ? 0x65 : 0x64)},
                                  .psn = wire::Psn(context_[qpc::kSendPsn]),
                                  .payload = payload->data(),
                                  .payload_size = static_cast<uint32_t>(payload->size()),
                                  .solicited = entry.has(ctrl_seg::kSolicited)});
  context_.set(qpc::kSendPsn, context_[qpc::kSendPsn] + 1);
  packet.append(wire::Deth{entry.has(av::kUseOwnQkey) ? context_[qpc::kQkey] : entry[av::kQkey],
                           kind == Kind::qp1 ? wire::kGsiQp : number});
  if (has_immediate) packet.append(entry.raw<uint32_t>(ctrl_seg::kImmediate.offset));
  packet.route = &path;
  hca_.send_batch();
  return IBV_WC_SUCCESS;
}

void Qp::complete_send(ibv_wc_status status, uint32_t length) {
  counters_->count_cqe(status, true);
  if (!sq_->complete(status, length)) hca_.overrun_qps.insert(number);
}

}  // namespace rdmapmd::model::connectx4
