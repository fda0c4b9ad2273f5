#include "common/mellanox/srq.h"

#include "common/mellanox/xrc.h"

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
  if (cq != nullptr) cq->remove_xrc_srq(number);
}

Srq::Srq(Group& owner, rdmapmd_srq_init& init)
    : rdmapmd::Srq(owner, init),
      group_(owner),
      adapter_(owner.adapter),
      pool_(init.pool),
      wq_size_{
          std::bit_ceil(init.attr.max_wr + 1),
          std::max(16 * std::bit_ceil(std::max(init.attr.max_sge, 1U) + 1), adapter_.limits.min_srq_stride)},
      wqe_id_shift_(adapter_.limits.names_srq_wqes_by_offset ? log2_of(wq_size_.stride) : 0),
      max_sge_(std::min(wq_size_.stride / 16 - 1, static_cast<uint32_t>(owner.device.info.attr.max_srq_sge))),
      free_wqes_(wq_size_.entries - 1),
      pd_(is_pool_fed() && type != IBV_SRQT_XRC ? adapter_.driver_pd : Pd::number_of(init.pd)),
      tail_(free_wqes_),
      pool_memory_(adapter_.dma, pool_),
      wr_ids_{std::vector<WrIds::Slot>(wq_size_.entries), is_pool_fed()},
      hw_(make_hw(init)),
      subscription_(owner.async_eq, {EventRouter::Kind::srq, number_}, owner.event_queue, *this) {
  init.attr.max_wr = free_wqes_;
  init.attr.max_sge = max_sge_;
  if (type == IBV_SRQT_XRC) {
    if (is_pool_fed()) pool_key_ = adapter_.make_physical_key(pd_);
    xrc_.number = number_;
    xrc_.cq = static_cast<Cq*>(init.cq)->hw.get();
    xrc_.cq->add_xrc_srq(number_);
    owner.xrc_srq_table.insert(*this);
  }
  if (!is_pool_fed()) return;
  owner.pool_fed_srqs.push_back(*this);
  refill();
}

Srq::~Srq() {
  if (type == IBV_SRQT_XRC) group_.xrc_srq_table.erase(*this);
}

std::unique_ptr<HwSrq> Srq::make_hw(const rdmapmd_srq_init& init) {
  HwSrq::Attr attr{.size = wq_size_, .pd = pd_};
  if (type == IBV_SRQT_XRC)
    attr.xrc = {static_cast<const Xrcd*>(init.xrcd)->domain->hw->number,
                static_cast<Cq*>(init.cq)->hw->number()};
  return group_.make_hw_srq(attr);
}

inline void Srq::push(const ibv_recv_wr& wr) {
  uint8_t* wqe = wqe_at(head_);
  wr_ids_.all[head_] = {wr.wr_id, true};
  head_ = view<Be32>(wqe) >> wqe_id_shift_;
  --free_wqes_;
  ++wqe_counter_;
  write_scatter_list(wqe + kWqeHeaderSize, max_sge_, wr);
}

// Local copies stay in registers. Members would be loaded again after each store to a WQE.
template <bool kEndsList>
size_t Srq::push_fast_path(std::span<const ibv_recv_wr> wrs) {
  uint8_t* const wqes = wqes_;
  WrIds::Slot* const slots = wr_ids_.all.data();
  const size_t stride = wq_size_.stride;
  const uint32_t shift = wqe_id_shift_;
  size_t head = head_;
  auto wr = wrs.begin();
  for (; wr != wrs.end() && wr->num_sge == 1 && wr->sg_list->length != 0; ++wr) {
    const ibv_sge& sge = *wr->sg_list;
    const DataSegment segment{sge.length, sge.lkey, sge.addr};
    slots[head] = {wr->wr_id, true};
    uint8_t* const wqe = wqes + head * stride;
    head = size_t{view<Be32>(wqe)} >> shift;
    auto* const segments = &view<DataSegment>(wqe + kWqeHeaderSize);
    segments[0] = segment;
    if (kEndsList) segments[1] = {0, DataSegment::kInvalidLkey, 0};
  }
  const auto count = static_cast<uint32_t>(wr - wrs.begin());
  head_ = static_cast<uint32_t>(head);
  free_wqes_ -= count;
  wqe_counter_ = static_cast<uint16_t>(wqe_counter_ + count);
  return count;
}

Posted Srq::post(std::span<const ibv_recv_wr> wrs) {
  if (is_pool_fed()) return {0, EINVAL};
  const auto fitting = wrs.first(std::min<size_t>(wrs.size(), free_wqes_));
  const size_t fast = max_sge_ > 1 ? push_fast_path<true>(fitting) : push_fast_path<false>(fitting);
  Posted rest{};
  if (fast != wrs.size())
    rest =
        post_receives(wrs.subspan(fast), free_wqes_, max_sge_, [this](const ibv_recv_wr& wr) { push(wr); });
  publish(doorbell_record_, wqe_counter_);
  return {fast + rest.count, rest.error};
}

void Srq::refill() {
  if (free_wqes_ == 0) return;
  feed_from_pool(*pool_, free_wqes_, pool_key_ ? pool_key_->number : adapter_.driver_lkey,
                 [this](const ibv_recv_wr& wr) {
                   wr.sg_list->addr = pool_memory_.address_of(wr.sg_list->addr);
                   push(wr);
                 });
  publish(doorbell_record_, wqe_counter_);
  if (free_wqes_ != 0) adapter_.srq_pool_empty.fetch_add(1, std::memory_order_relaxed);
}

void Srq::discard(uint32_t wqe_id) {
  const uint32_t index = wqe_id >> wqe_id_shift_;
  if (!is_posted(index)) return;
  const uint64_t id = free_wqe(index, srq_link_to(index, wqe_id_shift_));
  if (is_pool_fed()) return_to_pool(id);
}

Result<> Srq::modify(const ibv_srq_attr& attributes, int mask) {
  if ((mask & IBV_SRQ_LIMIT) != 0) hw_->arm(attributes.srq_limit);
  return {};
}

Result<ibv_srq_attr> Srq::query() {
  return ibv_srq_attr{.max_wr = wq_size_.entries - 1, .max_sge = max_sge_, .srq_limit = hw_->query_limit()};
}

void Srq::on_event(HwEvent event) {
  events.raise(event == HwEvent::srq_limit ? IBV_EVENT_SRQ_LIMIT_REACHED : IBV_EVENT_SRQ_ERR);
}

}  // namespace rdmapmd::mellanox
