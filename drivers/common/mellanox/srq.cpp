#include "common/mellanox/srq.h"

#include "common/mellanox/cq.h"
#include "common/mellanox/memory.h"

namespace rdmapmd::mellanox {

Srq::PoolMemory::PoolMemory(pci::DmaSpace& space, rte_mempool* pool) {
  if (pool == nullptr) return;
  require_own_buffers(*pool);
  for (const rte_mempool_memhdr* chunk = pool->mem_list.stqh_first; chunk != nullptr;
       chunk = chunk->next.stqe_next) {
    const auto start = reinterpret_cast<uintptr_t>(chunk->addr);
    offsets_.emplace_back(start, mappings_.emplace_back(space, chunk->addr, chunk->len).address() - start);
  }
  // Chunks with the same offset are merged. Usually the pool is in one EAL memseg list, and one entry is
  // left.
  std::ranges::sort(offsets_);
  const auto repeats = std::ranges::unique(offsets_, {}, [](const auto& each) { return each.second; });
  offsets_.erase(repeats.begin(), repeats.end());
}

uint64_t Srq::PoolMemory::address_of(uint64_t memory) const {
  if (offsets_.size() == 1) [[likely]]
    return memory + offsets_.front().second;
  return memory + std::prev(std::ranges::upper_bound(offsets_, std::pair{memory, UINT64_MAX}))->second;
}

Srq::WrIds::~WrIds() {
  for (const Slot& slot : all)
    if (are_mbufs && slot.is_posted) return_to_pool(slot.id);
}

Srq::XrcCqCleaner::~XrcCqCleaner() {
  if (cq != nullptr) cq->hw.clean_xrc_srq(number);
}

Srq::Srq(Group& owner, rdmapmd_srq_init& init, uint32_t xrc_domain)
    : rdmapmd::Srq(owner, init),
      group_(owner),
      adapter_(owner.adapter),
      pool_(init.pool),
      wq_size_{
          std::bit_ceil(init.attr.max_wr + 1),
          std::max(16 * std::bit_ceil(std::max(init.attr.max_sge, 1U) + 1), adapter_.hca.caps.min_rq_stride)},
      wqe_id_shift_(adapter_.hca.family == Family::connectx ? 0 : log2_of(wq_size_.stride)),
      max_sge_(std::min(wq_size_.stride / 16 - 1, static_cast<uint32_t>(owner.device.info.attr.max_srq_sge))),
      free_wqes_(wq_size_.entries - 1),
      pd_(is_pool_fed() && type != IBV_SRQT_XRC ? adapter_.hca.driver_pd() : Pd::number_of(init.pd)),
      tail_(free_wqes_),
      pool_memory_(adapter_.hca.dma, pool_),
      wr_ids_{std::vector<WrIds::Slot>(wq_size_.entries), is_pool_fed()},
      buffer_(adapter_.hca, wq_size_.size(), pd_, QueueBuffer::Writer::driver),
      number_(adapter_.hca.srqs),
      db_(adapter_.hca.alloc_db_record(DoorbellRecord::Kind::srq, owner.uar(), number())),
      xrc_{static_cast<Cq*>(init.cq), number()},
      hw_owned_(sw2hw(owner, xrc_domain)),
      subscription_(adapter_.async_eq, {EventRouter::Kind::srq, number()}, owner.event_queue, *this) {
  init.attr.max_wr = free_wqes_;
  init.attr.max_sge = max_sge_;
  if (type == IBV_SRQT_XRC && is_pool_fed()) pool_mpt_.emplace(adapter_.hca, pd_);
  if (type == IBV_SRQT_XRC) owner.xrc_srqs[number()] = this;
  if (!is_pool_fed()) return;
  owner.pool_fed_srqs.push_back(*this);
  refill();
}

Srq::~Srq() {
  if (type == IBV_SRQT_XRC) group_.xrc_srqs[number()] = nullptr;
}

ScopedCommand Srq::sw2hw(const Group& owner, uint32_t xrc_domain) {
  for (uint32_t index = 0; index <= tail_; ++index) {
    view<Be32>(wqe_at(index)) = index == tail_ ? 0 : link_to(index + 1);
    std::fill_n(&view<DataSegment>(wqe_at(index) + kWqeHeaderSize), wq_size_.stride / 16 - 1,
                DataSegment{0, DataSegment::kInvalidLkey, 0});
  }
  Hca& hca = adapter_.hca;
  hca.map_contexts(hca.profile.srqs, number());
  return hca.sw2hw(SrqAttr{number(), wq_size_.entries, wq_size_.stride, buffer_, owner.uar(), pd_,
                           adapter_.async_eq.eqn(), xrc_domain,
                           type == IBV_SRQT_XRC ? xrc_.cq->hw.number() : 0, *db_});
}

inline void Srq::push(const ibv_recv_wr& wr) {
  uint8_t* wqe = wqe_at(head_);
  wr_ids_.all[head_] = {wr.wr_id, true};
  head_ = view<Be32>(wqe) >> wqe_id_shift_;
  --free_wqes_;
  ++wqe_counter_;
  write_scatter_list(wqe + kWqeHeaderSize, max_sge_, wr);
}

Posted Srq::post(std::span<const ibv_recv_wr> wrs) {
  if (is_pool_fed()) return {0, EINVAL};
  const Posted posted = post_receives(wrs, free_wqes_, max_sge_, [this](const ibv_recv_wr& wr) { push(wr); });
  db_->set(wqe_counter_);
  return posted;
}

void Srq::refill() {
  if (free_wqes_ == 0) return;
  feed_from_pool(*pool_, free_wqes_, pool_mpt_ ? pool_mpt_->key() : adapter_.driver_mpt.key(),
                 [this](const ibv_recv_wr& wr) {
                   wr.sg_list->addr = pool_memory_.address_of(wr.sg_list->addr);
                   push(wr);
                 });
  db_->set(wqe_counter_);
  if (free_wqes_ != 0) adapter_.srq_pool_empty.fetch_add(1, std::memory_order_relaxed);
}

void Srq::discard(uint32_t wqe_id) {
  const uint32_t index = wqe_id >> wqe_id_shift_;
  if (!is_posted(index)) return;
  const uint64_t id = free_wqe(index, link_to(index));
  if (is_pool_fed()) return_to_pool(id);
}

Result<> Srq::modify(const ibv_srq_attr& attributes, int mask) {
  if ((mask & IBV_SRQ_LIMIT) != 0) adapter_.hca.hcr.run({Opcode::ARM_SRQ, number(), 0, attributes.srq_limit});
  return {};
}

Result<ibv_srq_attr> Srq::query() {
  struct Context {
    Reserved<0x1c> reserved;
    Be16 limit;
  };
  const auto context = adapter_.hca.hcr.query<Context>({Opcode::QUERY_SRQ, number()});
  return ibv_srq_attr{.max_wr = wq_size_.entries - 1, .max_sge = max_sge_, .srq_limit = context.limit};
}

void Srq::on_event(HwEvent event) {
  events.raise(event == HwEvent::srq_limit ? IBV_EVENT_SRQ_LIMIT_REACHED : IBV_EVENT_SRQ_ERR);
}

}  // namespace rdmapmd::mellanox
