#include "roce/srq.h"

#include "rdmadev/pool_feed.h"
#include "roce/cq.h"
#include "roce/mbufs.h"

namespace rdmapmd::roce {
namespace {

// Receives without a copy, by swapping the frame's mbuf with the posted one. The frame's mbuf must be like
// those that the application expects: from the same pool, direct and unshared.
bool exchange_mbufs(uint64_t& wr_id, void*& buffer, const uint8_t* data) {
  auto *posted = reinterpret_cast<rte_mbuf*>(wr_id), *frame = static_cast<rte_mbuf*>(buffer);
  if (frame->pool != posted->pool || !is_exclusive_direct(*frame)) return false;
  frame->data_off = static_cast<uint16_t>(data - static_cast<const uint8_t*>(frame->buf_addr));
  frame->ol_flags = 0;
  frame->packet_type = 0;
  wr_id = reinterpret_cast<uintptr_t>(frame);
  buffer = posted;
  return true;
}

transport::ReceiveQueue::Options options_for(const rdmapmd_srq_init& init, transport::Listener& listener) {
  transport::ReceiveQueue::Options options{.pd = static_cast<Pd*>(init.pd)->id,
                                           .capacity = init.attr.max_wr,
                                           .max_sge = init.attr.max_sge,
                                           .listener = &listener};
  if (init.pool != nullptr) {
    options.pd = Keys::kPoolPd;
    options.wc_flags = RDMAPMD_WC_MBUF;
    options.reclaim = return_to_pool;
    options.exchange = exchange_mbufs;
  }
  return options;
}

}  // namespace

Srq::Srq(Group& owner, const rdmapmd_srq_init& init)
    : rdmapmd::Srq(owner, init),
      queue(owner.context().device.memory, options_for(init, *this)),
      group_(owner),
      pool_(init.pool),
      max_sge_(init.attr.max_sge) {
  if (type == IBV_SRQT_XRC)
    number_ =
        owner.xrc_targets().add_srq(static_cast<Xrcd*>(init.xrcd)->domain.id,
                                    {static_cast<Pd*>(init.pd)->id, queue, static_cast<Cq*>(init.cq)->queue});
  if (pool_ == nullptr) return;
  owner.add_pool_fed(*this);
  refill();
}

Srq::~Srq() {
  if (type == IBV_SRQT_XRC) group_.xrc_targets().remove_srq(number_);
}

Posted Srq::post(std::span<const ibv_recv_wr> wrs) {
  int error = EINVAL;
  const size_t count = pool_ == nullptr ? queue.post(wrs, error) : 0;
  return {count, error};
}

Result<> Srq::modify(const ibv_srq_attr& attributes, int mask) {
  if ((mask & IBV_SRQ_MAX_WR) != 0) {
    if (attributes.max_wr < queue.in_use())
      return fail(EINVAL, "max_wr is {}, but {} receives are posted", attributes.max_wr, queue.in_use());
    queue.resize(attributes.max_wr);
  }
  if ((mask & IBV_SRQ_LIMIT) != 0) queue.arm(attributes.srq_limit);
  return {};
}

Result<ibv_srq_attr> Srq::query() {
  return ibv_srq_attr{
      .max_wr = queue.room() + queue.in_use(), .max_sge = max_sge_, .srq_limit = queue.limit()};
}

void Srq::refill() {
  if (queue.room() == 0) return;
  feed_from_pool(*pool_, queue.room(), group_.context().device.keys.pool_key(),
                 [this](const ibv_recv_wr& wr) { queue.post(wr); });
  if (queue.room() != 0) group_.context().stats.link.add(LinkStat::srq_pool_empty);
}

}  // namespace rdmapmd::roce
