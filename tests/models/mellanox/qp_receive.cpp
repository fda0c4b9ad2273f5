// A QP's receive queue, the receives that need no connection, and all completions.
#include "models/mellanox/hca.h"

namespace rdmapmd::model::mellanox {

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

std::optional<Receive> Qp::peek_receive() const {
  if (srq != nullptr) return srq->peek();
  const auto waiting = static_cast<uint16_t>(posted_receives() - receives_.consumed);
  if (waiting > receives_.entries) throw Violation("QP {:#x} has {} receives posted", number, waiting);
  if (waiting == 0) return std::nullopt;
  return Receive{static_cast<uint16_t>(receives_.consumed),
                 scatter_list(pages_.read(receives_.at(receives_.consumed), receives_.stride))};
}

void Qp::take_receive() {
  if (srq != nullptr)
    srq->take();
  else
    ++receives_.consumed;
}

void Qp::on_packet(const Arrival& arrival, const wire::Packet& packet) {
  if (state < State::rtr || state == State::error) return;
  const bool special = kind == Kind::qp0 || kind == Kind::qp1;
  if (!special && !hca.port(port()).is_in_partition(arrival, context[places.pkey_index])) return;
  if (connection_) return connection_->on_packet(arrival, packet);
  if (packet.traits.service != wire::Service::ud || kind > Kind::qp1) return;
  const auto& deth = packet.extension<wire::Deth>();
  if (deth.qkey != context[qpc::kQkey] && kind != Kind::qp0) return;

  // With no GRH, its place has whatever the card had there.
  Bytes bytes =
      arrival.grh ? Bytes(arrival.grh->begin(), arrival.grh->end()) : Bytes(sizeof(wire::Grh), 0x66);
  bytes.insert(bytes.end(), packet.payload, packet.payload + packet.size);
  ibv_wc wc{
      .opcode = IBV_WC_RECV, .src_qp = deth.source_qp, .wc_flags = arrival.grh ? unsigned{IBV_WC_GRH} : 0U};
  if (packet.traits.immediate) {
    wc.imm_data = packet.last_word();
    wc.wc_flags |= IBV_WC_WITH_IMM;
  }
  scatter(bytes, wc, packet.bth().solicited(), arrival);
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
    if (!hca.keys.scatter(receive_pd(), receive->list.data(), done, &bytes[done],
                          std::min<uint32_t>(kPage, wc.byte_len - done)))
      wc.status = IBV_WC_LOC_PROT_ERR;
  hca.keys.settle();
  complete_receive(wc, solicited, &arrival);
  if (wc.status != IBV_WC_SUCCESS) fail(std::nullopt);
}

void Qp::complete_receive(const ibv_wc& wc, bool solicited, const Arrival* arrival) {
  if (srq != nullptr) srq->complete(static_cast<uint16_t>(wc.wr_id));
  complete(receive_cq(), {wc, {}, arrival}, solicited);
}

void Qp::complete_send(uint16_t index, uint8_t opcode, ibv_wc_status status, uint32_t length) {
  complete(context[qpc::kSendCq], {{.wr_id = index, .status = status, .byte_len = length}, opcode}, false);
}

void Qp::complete(uint32_t cq, const Outcome& outcome, bool solicited) {
  if (!hca.cqs.at(cq).push(completion_of(outcome), solicited || outcome.wc.status != IBV_WC_SUCCESS))
    hca.overran.insert(number);
}

}  // namespace rdmapmd::model::mellanox
