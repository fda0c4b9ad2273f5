#include "transport/send_queue.h"

#include <algorithm>
#include <utility>

namespace rdmapmd::transport {
namespace {

using wire::Operation;

ibv_wc_opcode wc_opcode_of(Operation operation) {
  switch (operation) {
    case Operation::write: return IBV_WC_RDMA_WRITE;
    case Operation::read: return IBV_WC_RDMA_READ;
    case Operation::compare_swap: return IBV_WC_COMP_SWAP;
    case Operation::fetch_add: return IBV_WC_FETCH_ADD;
    default: return IBV_WC_SEND;
  }
}

int describe_atomic(const ibv_send_wr& wr, SendRequest& request) {
  if (wr.num_sge != 1 || request.length != sizeof(uint64_t)) return EINVAL;
  const bool adds = request.operation == Operation::fetch_add;
  request.remote_address = wr.wr.atomic.remote_addr;
  request.rkey = wr.wr.atomic.rkey;
  request.immediate_or_compare = adds ? 0 : wr.wr.atomic.compare_add;
  request.body<SendRequest::Atomic>()->swap_or_add = adds ? wr.wr.atomic.compare_add : wr.wr.atomic.swap;
  return 0;
}

void copy_inline(std::span<const ibv_sge> list, uint8_t* to) {
  for (const ibv_sge& sge : list)
    to = std::copy_n(reinterpret_cast<const uint8_t*>(sge.addr), sge.length, to);
}

}  // namespace

SendQueue::SendQueue(std::pmr::memory_resource& memory, const Options& options, CompletionQueue& cq)
    : room_(options.capacity),
      mask_(std::bit_ceil(options.capacity) - 1),
      stride_(static_cast<uint16_t>(sizeof(SendRequest) + inline_room(options))),
      max_sge_(static_cast<uint8_t>(options.max_sge)),
      forced_flags_(options.signal_all ? IBV_SEND_SIGNALED : 0),
      cq_(cq),
      entries_(memory, (size_t{mask_} + 1) * stride_),
      capacity_(options.capacity) {}

uint32_t SendQueue::inline_room(const Options& options) {
  constexpr uint32_t kAlignment = alignof(SendRequest);
  return std::max({(options.max_inline + kAlignment - 1) & -kAlignment,
                   options.max_sge * uint32_t{sizeof(ibv_sge)}, uint32_t{sizeof(SendRequest::Atomic)}});
}

// Of an atomic, or of a request with inline data.
int SendQueue::describe_body(const ibv_send_wr& wr, SendRequest& request) const {
  if (!request.has(IBV_SEND_INLINE)) return describe_atomic(wr, request);
  if (request.fetches() || request.length > stride_ - sizeof(SendRequest)) return EINVAL;
  copy_inline({wr.sg_list, static_cast<size_t>(wr.num_sge)}, request.body<uint8_t>());
  return 0;
}

bool SendQueue::report(const SendRequest& request, ibv_wc_status status, uint32_t qp_number) {
  ibv_wc* wc = cq_.push(room_, head_ - std::exchange(reported_, head_));
  if (wc == nullptr) return false;
  wc->wr_id = request.wr_id;
  wc->status = status;
  wc->opcode = wc_opcode_of(request.operation);
  wc->byte_len = request.length;
  wc->qp_num = qp_number;
  return true;
}

void SendQueue::clear() {
  head_ = tail_ = reported_ = 0;
  room_ = capacity_;
}

}  // namespace rdmapmd::transport
