// A QP's receive queue, the receives that need no connection, and all completions.
#include "models/connectx3/hca.h"

namespace rdmapmd::model::connectx3 {
namespace {

constexpr Field kIsSend{31, 1, 6, 1}, kOpcode{31, 1, 0, 5}, kLength{0x14, 4}, kIndex{0x18, 2};

uint8_t syndrome_of(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_LOC_LEN_ERR: return 0x01;
    case IBV_WC_LOC_PROT_ERR: return 0x04;
    case IBV_WC_WR_FLUSH_ERR: return 0x05;
    case IBV_WC_MW_BIND_ERR: return 0x06;
    case IBV_WC_BAD_RESP_ERR: return 0x10;
    case IBV_WC_LOC_ACCESS_ERR: return 0x11;
    case IBV_WC_REM_INV_REQ_ERR: return 0x12;
    case IBV_WC_REM_ACCESS_ERR: return 0x13;
    case IBV_WC_REM_OP_ERR: return 0x14;
    case IBV_WC_RETRY_EXC_ERR: return 0x15;
    case IBV_WC_RNR_RETRY_EXC_ERR: return 0x16;
    default: return 0x02;
  }
}

}  // namespace

std::optional<Receive> Qp::peek_receive() const {
  if (srq != nullptr) return srq->peek();
  const auto waiting =
      static_cast<uint16_t>(hca.card.dma_read(context.wide(qpc::kRecord), 4)[{0, 4}] - receives_.consumed);
  if (waiting > receives_.entries) throw Violation("QP {:#x} has {} receives posted", number, waiting);
  if (waiting == 0) return std::nullopt;
  const Block entry = pages_.read(
      receives_.offset + receives_.consumed % receives_.entries * receives_.stride, receives_.stride);
  return Receive{static_cast<uint16_t>(receives_.consumed), Receive::list_in(entry, 0)};
}

void Qp::take_receive() {
  if (srq != nullptr)
    srq->take();
  else
    ++receives_.consumed;
}

void Qp::on_packet(const Arrival& arrival, const wire::Packet& packet) {
  if (state < State::rtr || state == State::error) return;
  if (connection_) return connection_->on_packet(arrival, packet);
  if (packet.traits.service != wire::Service::ud || kind > Kind::qp1) return;
  const auto& deth = packet.extension<wire::Deth>();
  if (deth.qkey != context[qpc::kQkey]) return;

  const wire::Grh grh = wire::grh_of(packet.ip());
  Bytes bytes(grh.begin(), grh.end());
  // Before an IPv4 header lies whatever the card had there.
  if (!packet.ip().is_v6()) std::fill_n(bytes.begin(), sizeof grh - sizeof(wire::Ipv4), 0x66);
  bytes.insert(bytes.end(), packet.payload, packet.payload + packet.size);
  ibv_wc wc{.opcode = IBV_WC_RECV, .src_qp = deth.source_qp, .wc_flags = IBV_WC_GRH};
  if (packet.traits.immediate) {
    wc.imm_data = packet.last_word();
    wc.wc_flags |= IBV_WC_WITH_IMM;
  }
  scatter(bytes, wc, packet.bth().solicited(), arrival);
}

void Qp::on_frame(const Arrival& arrival) {
  if (kind != Kind::ethernet || state != State::rts) return;
  if (context.has(qpc::kSpreads)) return hca.qp(context[qpc::kDefaultQp]).on_frame(arrival);
  Arrival seen = arrival;
  if (seen.tag && context.has(qpc::kKeepsTag)) {
    seen.frame.insert(seen.frame.begin() + 12,
                      {0x81, 0, static_cast<uint8_t>(*seen.tag >> 8), static_cast<uint8_t>(*seen.tag)});
    seen.tag.reset();
  }
  scatter(seen.frame, {.opcode = IBV_WC_RECV}, false, seen);
}

void Qp::scatter(const Bytes& bytes, ibv_wc wc, bool solicited, const Arrival& arrival) {
  const auto receive = peek_receive();
  if (!receive) return hca.stats.add(transport::Stat::rx_drop_no_receive);
  take_receive();
  wc.wr_id = receive->index;
  wc.byte_len = static_cast<uint32_t>(bytes.size());
  uint64_t room = 0;
  for (const ibv_sge& part : receive->list) room += part.length;
  if (room < bytes.size()) wc.status = IBV_WC_LOC_LEN_ERR;
  for (uint32_t done = 0; done < bytes.size() && wc.status == IBV_WC_SUCCESS; done += kPage)
    if (!hca.regions.scatter(receive_pd(), receive->list.data(), done, &bytes[done],
                             std::min<uint32_t>(kPage, wc.byte_len - done)))
      wc.status = IBV_WC_LOC_PROT_ERR;
  hca.keys.settle();
  complete_receive(wc, solicited, &arrival);
  if (wc.status != IBV_WC_SUCCESS) fail(std::nullopt);
}

void Qp::complete_receive(const ibv_wc& wc, bool solicited, const Arrival* arrival) {
  const bool invalidates = (wc.wc_flags & IBV_WC_WITH_INV) != 0;
  Block entry(32);
  entry.set(kOpcode, wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM ? 0
                     : invalidates                          ? 3
                     : (wc.wc_flags & IBV_WC_WITH_IMM) != 0 ? 2
                                                            : 1);
  entry.set({4, 4}, invalidates ? wc.invalidated_rkey : be32toh(wc.imm_data));
  entry.set({8, 1, 7}, (wc.wc_flags & IBV_WC_GRH) != 0 ? 1 : 0).set({9, 3}, wc.src_qp);
  entry.set(kLength, wc.byte_len).set(kIndex, wc.wr_id);
  if (arrival != nullptr && kind != Kind::ethernet) entry.put(0xe, arrival->ethernet().source);
  if (arrival != nullptr && arrival->tag) entry.set({0, 1, 5, 1}, 1).set({0xc, 2}, *arrival->tag);
  if (srq != nullptr) srq->complete(static_cast<uint16_t>(wc.wr_id));
  complete(receive_cq(), entry, wc.status, solicited);
}

void Qp::complete_send(uint16_t index, uint8_t opcode, ibv_wc_status status, uint32_t length) {
  complete(context[qpc::kSendCq],
           Block(32).set(kIsSend, 1).set(kOpcode, opcode).set(kLength, length).set(kIndex, index), status,
           false);
}

void Qp::complete(uint32_t cq, Block entry, ibv_wc_status status, bool solicited) {
  constexpr uint8_t kError = 0x1e;
  entry.set({1, 3}, number);
  if (status != IBV_WC_SUCCESS) {
    std::fill(&entry.bytes[4], &entry.bytes[kIndex.offset], 0xee);
    entry.set(kOpcode, kError).set({0x1b, 1}, syndrome_of(status));
  }
  if (kind == Kind::xrc_target) entry.set({8, 4}, srq->number);
  if (!hca.cqs.at(cq).push(entry, solicited || status != IBV_WC_SUCCESS)) hca.overran.insert(number);
}

}  // namespace rdmapmd::model::connectx3
