#include "transport/send_queue.h"

#include <algorithm>
#include <utility>

#include "support/verbs_rules.h"

namespace rdmapmd::transport {
namespace {

// By Work.
constexpr std::array kCompletionOpcodes{IBV_WC_SEND,      IBV_WC_RDMA_WRITE, IBV_WC_RDMA_READ,
                                        IBV_WC_COMP_SWAP, IBV_WC_FETCH_ADD,  IBV_WC_ATOMIC_WRITE,
                                        IBV_WC_BIND_MW,   IBV_WC_LOCAL_INV};

bool offers(wire::Service service, const SendRequest& request) {
  if (service == wire::Service::rc || service == wire::Service::xrc) return true;
  if (request.ending == wire::Ending::invalidate) return false;
  return service == wire::Service::uc ? !request.fetches() : request.work == Work::send;
}

size_t trailer_size(wire::Service service) {
  if (service == wire::Service::ud) return sizeof(Destination);
  return service == wire::Service::xrc ? alignof(SendRequest) : 0;
}

int prepare_atomic(const ibv_send_wr& wr, SendRequest& request) {
  if (wr.num_sge != 1 || request.length != sizeof(uint64_t)) return EINVAL;
  const bool adds = request.work == Work::fetch_add;
  request.remote_address = wr.wr.atomic.remote_addr;
  request.rkey = wr.wr.atomic.rkey;
  request.operand = adds ? 0 : wr.wr.atomic.compare_add;
  request.body<SendRequest::Atomic>()->swap_or_add = adds ? wr.wr.atomic.compare_add : wr.wr.atomic.swap;
  return 0;
}

int prepare_bind(const ibv_send_wr& wr, SendRequest& request) {
  if (!is_valid_bind(wr)) return EINVAL;
  const ibv_mw_bind_info& info = wr.bind_mw.bind_info;
  request.rkey = key_after_bind(wr);
  request.remote_address = info.addr;
  *request.body<SendRequest::Window>() = {info.mr != nullptr ? info.mr->lkey : 0, info.mw_access_flags,
                                          info.length};
  return 0;
}

void copy_inline(const ibv_send_wr& wr, uint8_t* to) {
  for (const PackedSge& sge : sges_of(wr))
    to = std::copy_n(reinterpret_cast<const uint8_t*>(sge.addr), sge.length, to);
}

}  // namespace

SendQueue::SendQueue(std::pmr::memory_resource& memory, const Options& options, wire::Service service,
                     CompletionQueue* cq)
    : room_(options.capacity),
      mask_(std::bit_ceil(options.capacity) - 1),
      stride_(static_cast<uint16_t>(sizeof(SendRequest) + inline_room(options) + trailer_size(service))),
      max_sge_(static_cast<uint8_t>(options.max_sge)),
      forced_flags_(options.signal_all ? IBV_SEND_SIGNALED : 0),
      cq_(cq),
      entries_(memory, (size_t{mask_} + 1) * stride_),
      capacity_(options.capacity),
      max_inline_(inline_room(options)),
      router_(options.router) {
  static_assert(sizeof(Destination) % alignof(SendRequest) == 0);
}

uint32_t SendQueue::inline_room(const Options& options) {
  constexpr uint32_t kAlignment = alignof(SendRequest);
  return std::max({(options.max_inline + kAlignment - 1) & -kAlignment,
                   options.max_sge * uint32_t{sizeof(ibv_sge)}, uint32_t{sizeof(SendRequest::Atomic)}});
}

// The inline flag means nothing where no data goes out, and cards ignore it there.
int SendQueue::prepare_unusual(const ibv_send_wr& wr, const Connection& connection,
                               SendRequest& request) const {
  if (request.work == Work::unknown) return EOPNOTSUPP;
  if (!offers(connection.service, request)) return EINVAL;
  switch (request.work) {
    case Work::compare_swap:
    case Work::fetch_add: return prepare_atomic(wr, request);
    case Work::bind: return prepare_bind(wr, request);
    case Work::atomic_write:
      if (request.length != sizeof(uint64_t)) return EINVAL;
      copy_inline(wr, request.body<uint8_t>());
      return 0;
    case Work::send:
    case Work::write: break;
    default: return 0;
  }
  if (request.ending == wire::Ending::invalidate) request.operand = htobe32(wr.invalidate_rkey);
  if (request.has(IBV_SEND_INLINE)) {
    if (request.length > max_inline_) return EINVAL;
    copy_inline(wr, request.body<uint8_t>());
  }
  return connection.service == wire::Service::ud ? prepare_datagram(wr, connection, request) : 0;
}

// The destination is copied, so that its handle can go at once.
int SendQueue::prepare_datagram(const ibv_send_wr& wr, const Connection& connection,
                                SendRequest& request) const {
  constexpr uint32_t kUseOwnQkey = 1U << 31;
  const auto& [handle, qp, qkey] = wr.wr.ud;
  const Destination* destination =
      handle != nullptr ? router_->destination_of(*handle, connection.pd) : nullptr;
  if (destination == nullptr || request.length > connection.mtu()) return EINVAL;
  destination_of(tail_) = *destination;
  request.remote_address = qp & wire::kQpNumberMask;
  request.rkey = (qkey & kUseOwnQkey) != 0 ? connection.qkey : qkey;
  return 0;
}

bool SendQueue::report(const SendRequest& request, ibv_wc_status status, uint32_t qp_number) {
  ibv_wc* wc = cq_->push(room_, head_ - std::exchange(reported_, head_), status != IBV_WC_SUCCESS);
  if (wc == nullptr) return false;
  wc->wr_id = request.wr_id;
  wc->status = status;
  wc->opcode = kCompletionOpcodes[static_cast<size_t>(request.work)];
  wc->byte_len = request.length;
  wc->qp_num = qp_number;
  return true;
}

void SendQueue::clear() {
  head_ = tail_ = reported_ = 0;
  room_ = capacity_;
}

}  // namespace rdmapmd::transport
