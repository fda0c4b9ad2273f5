#include "receiver.h"

#include <rte_errno.h>
#include <rte_mbuf.h>

#include <utility>

namespace testrdma {
namespace {

// Receive buffers may overlap, unless --verify checks their contents.
size_t buffer_size(const Queues& queues, const Workload& workload) {
  if (workload.mempool || workload.one_sided()) return 1;
  const size_t each = receive_size_for(workload);
  return workload.verify ? queues.srq_size() * each : kArea + each;
}

}  // namespace

Receiver::Receiver(const Adapter& adapter, const Queues& queues, const Pattern& pattern,
                   const Workload& workload)
    : queues_(queues),
      pattern_(pattern),
      workload_(workload),
      header_size_(workload.ud ? sizeof(ibv_grh) : 0),
      buffer_(adapter, buffer_size(queues, workload)),
      sequences_(workload.qps),
      sges_(workload.burst, buffer_.sge(0, receive_size_for(workload))),
      mbufs_(workload.burst) {
  if (workload.mempool || workload.one_sided()) return;
  for (ibv_sge& sge : sges_) wrs_.push_back({.sg_list = &sge, .num_sge = 1});
  for (uint64_t i = 0; i < queues.srq_size(); ++i) {
    prepare(workload.verify ? i * receive_size_for(workload) : next_offset());
    replenish();
  }
}

void Receiver::replenish() {
  const auto count = static_cast<uint16_t>(std::exchange(consumed_, 0));
  if (count == 0) return;
  if (workload_.mempool)
    rte_pktmbuf_free_bulk(mbufs_.data(), count);
  else if (rdmapmd_post_srq_recv(queues_.srq(), wrs_.data(), count) != count)
    throw Failure("cannot post a receive: {}", rte_strerror(rte_errno));
}

bool Receiver::has_expected_payload(const ibv_wc& wc) {
  const rte_mbuf* mbuf = rdmapmd_wc_mbuf(&wc);
  const uint8_t* payload =
      mbuf != nullptr ? rte_pktmbuf_mtod(mbuf, const uint8_t*) : buffer_.data() + wc.wr_id;
  const uint32_t qp = queues_.index_of(wc.qp_num);
  const uint32_t sequence = workload_.unreliable() ? wc.imm_data : sequences_[qp]++;
  return std::memcmp(payload + header_size_, pattern_.buffer().data() + Pattern::offset_of(qp, sequence),
                     workload_.size) == 0;
}

}  // namespace testrdma
