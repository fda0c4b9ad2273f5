#include "mlx4/srq.h"

#include "mlx4/cq.h"
#include "mlx4/memory.h"
#include "mlx4/xrc.h"
#include "rdmadev/pool_feed.h"

namespace rdmapmd::mlx4 {

Srq::PoolMemory::PoolMemory(pci::DmaSpace& space, rte_mempool* pool) {
  if (pool == nullptr) return;
  require_own_buffers(*pool);
  for (const rte_mempool_memhdr* chunk = pool->mem_list.stqh_first; chunk != nullptr;
       chunk = chunk->next.stqe_next) {
    const auto start = reinterpret_cast<uintptr_t>(chunk->addr);
    shifts_.emplace_back(start, mappings_.emplace_back(space, chunk->addr, chunk->len).address() - start);
  }
  // Usually all of it lies in one list of EAL's pages, and one entry is left.
  std::ranges::sort(shifts_);
  const auto repeats = std::ranges::unique(shifts_, {}, [](const auto& each) { return each.second; });
  shifts_.erase(repeats.begin(), repeats.end());
}

uint64_t Srq::PoolMemory::address_of(uint64_t memory) const {
  if (shifts_.size() == 1) [[likely]]
    return memory + shifts_.front().second;
  return memory + std::prev(std::ranges::upper_bound(shifts_, std::pair{memory, UINT64_MAX}))->second;
}

Srq::Ids::~Ids() {
  for (const uint64_t id : all)
    if (are_mbufs && id != 0) return_to_pool(id);
}

Srq::XrcTie::~XrcTie() {
  if (cq != nullptr)
    cq->ring.remove([this](const Cqe& cqe) { return cqe.is_of_target() && cqe.srq() == number; });
}

Srq::Srq(Group& owner, rdmapmd_srq_init& init)
    : rdmapmd::Srq(owner, init),
      adapter_(owner.adapter),
      pool_(init.pool),
      shape_{std::bit_ceil(init.attr.max_wr + 1), 16 * std::bit_ceil(std::max(init.attr.max_sge, 1U) + 1)},
      max_sge_(shape_.stride / 16 - 1),
      room_(shape_.entries - 1),
      tail_(static_cast<uint16_t>(room_)),
      pool_memory_(adapter_.hca.dma, pool_),
      ids_{std::vector<uint64_t>(shape_.entries), is_pool_fed()},
      ring_(adapter_.hca, shape_.size()),
      record_(adapter_.hca),
      number_(adapter_.hca.srqs),
      xrc_{static_cast<Cq*>(init.cq), number()},
      lease_(hand_over(init)),
      subscription_(adapter_.router, {EventRouter::Kind::srq, number()}, owner.inbox, *this) {
  init.attr.max_wr = room_;
  init.attr.max_sge = max_sge_;
  if (type == IBV_SRQT_XRC) adapter_.xrc_srqs[number()] = this;
  if (!is_pool_fed()) return;
  if (type == IBV_SRQT_XRC) pool_key_.emplace(adapter_.hca, Pd::number_of(init.pd));
  owner.pool_fed_srqs.push_back(*this);
  refill();
}

Lease Srq::hand_over(const rdmapmd_srq_init& init) {
  for (uint16_t index = 0; index <= tail_; ++index) {
    link_at(index).next = static_cast<uint16_t>((index + 1) & tail_);
    std::fill_n(&view<DataSegment>(entry_at(index) + sizeof(SrqLink)), max_sge_,
                DataSegment{0, DataSegment::kEndOfList, 0});
  }
  Hca& hca = adapter_.hca;
  hca.provide_queues(hca.layout.srqs, number());
  const auto* xrcd = static_cast<const Xrcd*>(init.xrcd);
  const SrqContext context{
      .log_entries_and_number = uint32_t{log2_of(shape_.entries)} << 24 | number(),
      .log_stride = log2_of(shape_.stride / 16),
      .xrc_domain = static_cast<uint16_t>(xrcd != nullptr ? xrcd->domain->number.start() : 0),
      .cq = xrcd != nullptr ? xrc_.cq->ring.number() : 0,
      .placement = ring_.placement(),
      .pd = is_pool_fed() && xrcd == nullptr ? adapter_.domain.pd() : Pd::number_of(init.pd),
      .record = record_.address()};
  return {hca.commands,
          {Opcode::SW2HW_SRQ, number()},
          bytes_of(context),
          {Opcode::HW2SW_SRQ, number(), kNoAnswer}};
}

inline void Srq::push(const ibv_recv_wr& wr) {
  uint8_t* entry = entry_at(head_);
  ids_.all[head_] = wr.wr_id;
  head_ = view<SrqLink>(entry).next;
  --room_;
  ++posted_;
  write_scatter_list(entry + sizeof(SrqLink), max_sge_, wr);
}

Posted Srq::post(std::span<const ibv_recv_wr> requests) {
  if (is_pool_fed()) return {0, EINVAL};
  const Posted posted = post_receives(requests, room_, max_sge_, [this](const ibv_recv_wr& wr) { push(wr); });
  record_.set(posted_);
  return posted;
}

void Srq::refill() {
  if (room_ == 0) return;
  feed_from_pool(*pool_, room_, pool_key_ ? pool_key_->value() : adapter_.domain.key(),
                 [this](const ibv_recv_wr& wr) {
                   wr.sg_list->addr = pool_memory_.address_of(wr.sg_list->addr);
                   push(wr);
                 });
  record_.set(posted_);
  if (room_ != 0) adapter_.empty_pools.fetch_add(1, std::memory_order_relaxed);
}

void Srq::discard(uint16_t index) {
  const uint64_t id = release(index);
  if (is_pool_fed()) return_to_pool(id);
}

Result<> Srq::modify(const ibv_srq_attr& attributes, int mask) {
  if ((mask & IBV_SRQ_LIMIT) != 0)
    adapter_.hca.commands.run({Opcode::ARM_SRQ, number(), 0, attributes.srq_limit});
  return {};
}

Result<ibv_srq_attr> Srq::query() {
  const auto context = adapter_.hca.commands.ask<SrqContext>({Opcode::QUERY_SRQ, number()});
  return ibv_srq_attr{.max_wr = shape_.entries - 1, .max_sge = max_sge_, .srq_limit = context.limit};
}

void Srq::on_event(EventType event) {
  events.raise(event == EventType::srq_limit ? IBV_EVENT_SRQ_LIMIT_REACHED : IBV_EVENT_SRQ_ERR);
}

}  // namespace rdmapmd::mlx4
