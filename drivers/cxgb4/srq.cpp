#include "cxgb4/srq.h"

#include "cxgb4/memory.h"
#include "cxgb4/qp.h"

namespace rdmapmd::cxgb4 {

Srq::OwningRing::~OwningRing() {
  if (has_mbufs) for_each_wr_id(return_to_pool);
}

Srq::Srq(Group& owner, rdmapmd_srq_init& init)
    : rdmapmd::Srq(owner, init),
      group_(owner),
      pool_(init.pool),
      slots_{SrqRing(std::bit_ceil(std::max(init.attr.max_wr + 1, Hca::kMinRqtEntries))), is_pool_fed()},
      number_(owner.adapter.hca.srqs),
      qid_(owner.adapter.hca.qids),
      rqt_(owner.adapter.hca.rqt, slots_.capacity() + 1, Hca::kMinRqtEntries),
      rqt_base_(static_cast<uint32_t>(rqt_.start())),
      ring_(owner.adapter.hca, 2 * (slots_.capacity() + 1)) {
  Control& control = owner.adapter.control;
  const auto qid = static_cast<uint32_t>(qid_.start());
  if (is_pool_fed()) register_pool(Pd::number_of(init.pd));
  ring_.attach(qid);
  control.write_resource({.type = RiResource::srq,
                          .qid = qid,
                          .ring = ring_.config(0, kWqFetchBursts),
                          .srqid = number(),
                          .pd = Pd::number_of(init.pd),
                          .rqt_size = slots_.capacity() + 1,
                          .rqt_address = rqt_base_ * Hca::kRqtEntrySize});
  free_.emplace(owner.adapter.hca.chip, [this, &control, qid] {
    control.write_resource({.type = RiResource::srq, .reset = true, .qid = qid, .srqid = number()});
  });
  init.attr = *query();
  owner.srq_capacity += capacity();
  if (!is_pool_fed()) return;
  owner.watched_srqs.push_back(*this);
  refill();
}

// The card's STag for all memory would be open to every WR of the QPs, so the mempool gets STags of its own.
void Srq::register_pool(uint32_t pd) {
  require_own_buffers(*pool_);
  std::map<uint64_t, size_t> chunks;
  for (const rte_mempool_memhdr* chunk = pool_->mem_list.stqh_first; chunk != nullptr;
       chunk = chunk->next.stqe_next)
    chunks[reinterpret_cast<uintptr_t>(chunk->addr)] = chunk->len;
  for (auto chunk = chunks.begin(); chunk != chunks.end();) {
    const uint64_t start = chunk->first;
    uint64_t end = start;
    for (; chunk != chunks.end() && chunk->first - end < pci::DmaBuffer::kPage; ++chunk)
      end = chunk->first + chunk->second;
    pool_stags_.try_emplace(
        start, group_.adapter.hca, group_.adapter.control,
        Registration{nullptr, reinterpret_cast<void*>(start), end - start, start, IBV_ACCESS_LOCAL_WRITE},
        pd);
  }
}

inline void Srq::post_one(const ibv_recv_wr& wr) {
  if (slots_.parks()) [[unlikely]] {
    group_.stats.add(Stat::srq_parked_receives);
    return slots_.park(wr);
  }
  slots_.occupy(wr.wr_id);
  write_wqe(wr);
}

Posted Srq::post(std::span<const ibv_recv_wr> wrs) {
  if (is_pool_fed()) return {0, EINVAL};
  const Posted posted =
      post_receives(wrs, slots_.room(), kMaxSges, [this](const ibv_recv_wr& wr) { post_one(wr); });
  ring_.ring();
  return posted;
}

void Srq::refill() {
  if (slots_.room() == 0) return;
  feed_from_pool(*pool_, slots_.room(), 0, [this](const ibv_recv_wr& wr) {
    wr.sg_list->lkey = std::prev(pool_stags_.upper_bound(wr.sg_list->addr))->second.value();
    post_one(wr);
  });
  ring_.ring();
  if (slots_.room() != 0) group_.stats.add(Stat::srq_pool_empty);
}

void Srq::discard(uint32_t slot) {
  const uint64_t id = release(slot);
  if (is_pool_fed()) return_to_pool(id);
}

Result<> Srq::modify(const ibv_srq_attr& attributes, int mask) {
  if ((mask & IBV_SRQ_LIMIT) == 0) return {};
  limit_ = attributes.srq_limit;
  taken_when_armed_ = released_ + count_unpolled();
  group_.watched_srqs.push_back(*this);
  return {};
}

void Srq::after_poll() {
  if (limit_ != 0) check_limit(0);
  if (is_pool_fed()) refill();
}

void Srq::check_limit_ahead_of_polls() {
  if (limit_ != 0) check_limit(count_unpolled());
}

uint32_t Srq::count_unpolled() {
  ptrdiff_t count = 0;
  for (const auto& [number, cq] : group_.cqs) {
    cq->drain();
    count += std::ranges::count_if(cq->software_cq.waiting(), [this](const SoftwareCqe& sw_cqe) {
      return sw_cqe.qp != nullptr && !sw_cqe.is_sq && sw_cqe.qp->srq == this;
    });
  }
  return static_cast<uint32_t>(count);
}

void Srq::check_limit(uint32_t unpolled) {
  const bool one_was_taken = static_cast<int32_t>(released_ + unpolled - taken_when_armed_) > 0;
  if (!one_was_taken || slots_.capacity() - slots_.room() - unpolled >= limit_) return;
  limit_ = 0;
  events.raise(IBV_EVENT_SRQ_LIMIT_REACHED);
}

void Srq::on_error() {
  if (std::exchange(has_failed_, true)) return;
  events.raise(IBV_EVENT_SRQ_ERR);
  for (const auto& [number, qp] : group_.qps)
    if (qp->srq == this) qp->abort();
}

}  // namespace rdmapmd::cxgb4
