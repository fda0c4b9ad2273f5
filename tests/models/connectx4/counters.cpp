// The offsets are those of query_q_counter_out in Linux's mlx5_ifc.h.
#include "models/connectx4/counters.h"

namespace rdmapmd::model::connectx4 {

void CounterSet::count_request(const wire::Packet& packet) {
  using wire::Operation;
  const Operation operation = packet.traits.operation;
  if (operation == Operation::write && packet.traits.first) add(0x80);
  if (operation == Operation::read) add(0xc0);
  if (operation == Operation::compare_swap || operation == Operation::fetch_add) add(0x100);
}

void CounterSet::count_cqe(ibv_wc_status status, bool is_send) {
  struct Counter {
    ibv_wc_status status;
    size_t of_requester, of_responder;
  };
  constexpr std::array<Counter, 10> kByStatus{{{IBV_WC_RNR_RETRY_EXC_ERR, 0x380},
                                               {IBV_WC_LOC_LEN_ERR, 0x3e0, 0x3c0},
                                               {IBV_WC_LOC_PROT_ERR, 0x460, 0x440},
                                               {IBV_WC_MW_BIND_ERR, 0x4c0},
                                               {IBV_WC_BAD_RESP_ERR, 0x4e0},
                                               {IBV_WC_REM_INV_REQ_ERR, 0x500},
                                               {IBV_WC_REM_ACCESS_ERR, 0x540},
                                               {IBV_WC_REM_OP_ERR, 0x580},
                                               {IBV_WC_RETRY_EXC_ERR, 0x5a0},
                                               {IBV_WC_WR_FLUSH_ERR, 0x600, 0x5e0}}};
  if (status == IBV_WC_SUCCESS) return;
  add(is_send ? 0x4a0 : 0x480);  // req_cqe_error and resp_cqe_error
  for (const Counter& counter : kByStatus)
    if (const size_t offset = is_send ? counter.of_requester : counter.of_responder;
        counter.status == status && offset != 0)
      add(offset);
}

void CounterSet::query(Command& command) {
  using enum transport::Stat;
  Block total = counted_, shown(kSize);
  total
      .set(bits(0x180, 32), stats[rx_drop_no_receive] + stats[tx_rnr_naks])  // out_of_buffer
      .set(bits(0x1c0, 32), stats[rx_drop_out_of_sequence])
      .set(bits(0x200, 32), stats[rx_drop_duplicate])
      .set(bits(0x240, 32), stats[rx_rnr_naks])       // rnr_nak_retry_err
      .set(bits(0x280, 32), stats[rx_sequence_naks])  // packet_seq_err
      .set(bits(0x300, 32), stats[ack_timeouts]);
  for (size_t at = 0; at < kSize; at += 4) shown.set({at, 4}, total[{at, 4}] - cleared_at_[{at, 4}]);
  command.reply(0, shown);
  if (command.in.has(bits(0xc0, 1))) cleared_at_ = total;
}

}  // namespace rdmapmd::model::connectx4
