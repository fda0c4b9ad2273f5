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
  for (const Slot& slot : all)
    if (are_mbufs && slot.is_posted) return_to_pool(slot.id);
}

Srq::XrcTie::~XrcTie() {
  if (cq != nullptr) cq->ring.remove_of_xrc_srq(number);
}

Srq::Srq(Group& owner, rdmapmd_srq_init& init, uint32_t xrc_domain)
    : rdmapmd::Srq(owner, init),
      group_(owner),
      adapter_(owner.adapter),
      pool_(init.pool),
      shape_{std::bit_ceil(init.attr.max_wr + 1),
             std::max(16 * std::bit_ceil(std::max(init.attr.max_sge, 1U) + 1),
                      adapter_.hca.can.least_receive_stride)},
      place_shift_(adapter_.hca.family == Family::connectx ? 0 : log2_of(shape_.stride)),
      max_sge_(std::min(shape_.stride / 16 - 1, static_cast<uint32_t>(owner.device.info.attr.max_srq_sge))),
      room_(shape_.entries - 1),
      pd_(is_pool_fed() && type != IBV_SRQT_XRC ? adapter_.hca.own_pd() : Pd::number_of(init.pd)),
      tail_(room_),
      pool_memory_(adapter_.hca.dma, pool_),
      ids_{std::vector<Ids::Slot>(shape_.entries), is_pool_fed()},
      ring_(adapter_.hca, shape_.size(), pd_, Ring::Writer::driver),
      number_(adapter_.hca.srqs),
      record_(adapter_.hca.make_record(Record::Kind::shared_receives, owner.uar(), number())),
      xrc_{static_cast<Cq*>(init.cq), number()},
      lease_(hand_over(owner, xrc_domain)),
      subscription_(adapter_.router, {EventRouter::Kind::srq, number()}, owner.inbox, *this) {
  init.attr.max_wr = room_;
  init.attr.max_sge = max_sge_;
  if (type == IBV_SRQT_XRC && is_pool_fed()) pool_key_.emplace(adapter_.hca, pd_);
  if (type == IBV_SRQT_XRC) owner.xrc_srqs[number()] = this;
  if (!is_pool_fed()) return;
  owner.pool_fed_srqs.push_back(*this);
  refill();
}

Srq::~Srq() {
  if (type == IBV_SRQT_XRC) group_.xrc_srqs[number()] = nullptr;
}

Lease Srq::hand_over(const Group& owner, uint32_t xrc_domain) {
  for (uint32_t index = 0; index <= tail_; ++index) {
    view<Be32>(entry_at(index)) = index == tail_ ? 0 : link_to(index + 1);
    std::fill_n(&view<DataSegment>(entry_at(index) + kFirstSegment), shape_.stride / 16 - 1,
                DataSegment{0, DataSegment::kEndOfList, 0});
  }
  Hca& hca = adapter_.hca;
  hca.provide_queues(hca.layout.srqs, number());
  return hca.hand_over(SrqTerms{number(), shape_.entries, shape_.stride, ring_, owner.uar(), pd_,
                                adapter_.router.eq(), xrc_domain,
                                type == IBV_SRQT_XRC ? xrc_.cq->ring.number() : 0, *record_});
}

inline void Srq::push(const ibv_recv_wr& wr) {
  uint8_t* entry = entry_at(head_);
  ids_.all[head_] = {wr.wr_id, true};
  head_ = view<Be32>(entry) >> place_shift_;
  --room_;
  ++posted_;
  write_scatter_list(entry + kFirstSegment, max_sge_, wr);
}

Posted Srq::post(std::span<const ibv_recv_wr> requests) {
  if (is_pool_fed()) return {0, EINVAL};
  const Posted posted = post_receives(requests, room_, max_sge_, [this](const ibv_recv_wr& wr) { push(wr); });
  record_->set(posted_);
  return posted;
}

void Srq::refill() {
  if (room_ == 0) return;
  feed_from_pool(*pool_, room_, pool_key_ ? pool_key_->value() : adapter_.own_key.value(),
                 [this](const ibv_recv_wr& wr) {
                   wr.sg_list->addr = pool_memory_.address_of(wr.sg_list->addr);
                   push(wr);
                 });
  record_->set(posted_);
  if (room_ != 0) adapter_.empty_pools.fetch_add(1, std::memory_order_relaxed);
}

void Srq::discard(uint32_t place) {
  const uint32_t index = place >> place_shift_;
  if (!is_posted(index)) return;
  const uint64_t id = release(index, link_to(index));
  if (is_pool_fed()) return_to_pool(id);
}

Result<> Srq::modify(const ibv_srq_attr& attributes, int mask) {
  if ((mask & IBV_SRQ_LIMIT) != 0)
    adapter_.hca.commands.run({Opcode::ARM_SRQ, number(), 0, attributes.srq_limit});
  return {};
}

Result<ibv_srq_attr> Srq::query() {
  struct Context {
    Unused<0x1c> unused;
    Be16 limit;
  };
  const auto context = adapter_.hca.commands.ask<Context>({Opcode::QUERY_SRQ, number()});
  return ibv_srq_attr{.max_wr = shape_.entries - 1, .max_sge = max_sge_, .srq_limit = context.limit};
}

void Srq::on_event(EventType event) {
  events.raise(event == EventType::srq_limit ? IBV_EVENT_SRQ_LIMIT_REACHED : IBV_EVENT_SRQ_ERR);
}

}  // namespace rdmapmd::mellanox
