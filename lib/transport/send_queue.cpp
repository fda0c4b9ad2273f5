#include "transport/send_queue.h"

#include <algorithm>
#include <utility>

#include "support/verbs_rules.h"

namespace rdmapmd::transport {
namespace {

// Indexed by WqeOpcode.
constexpr std::array kWcOpcodes{IBV_WC_SEND,      IBV_WC_RDMA_WRITE, IBV_WC_RDMA_READ,
                                IBV_WC_COMP_SWAP, IBV_WC_FETCH_ADD,  IBV_WC_ATOMIC_WRITE,
                                kWcFlush,         IBV_WC_BIND_MW,    IBV_WC_LOCAL_INV};

bool supports(wire::Service service, const SendWqe& wqe) {
  if (service == wire::Service::rc || service == wire::Service::xrc) return true;
  if (wqe.imm_or_inv == wire::ImmOrInv::invalidate) return false;
  return service == wire::Service::uc ? !wqe.is_rd_atomic() : wqe.opcode == WqeOpcode::send;
}

size_t trailer_size(wire::Service service) {
  if (service == wire::Service::ud) return sizeof(Destination);
  return service == wire::Service::xrc ? alignof(SendWqe) : 0;
}

int prepare_atomic(const ibv_send_wr& wr, SendWqe& wqe) {
  if (wr.num_sge != 1 || wqe.length != sizeof(uint64_t)) return EINVAL;
  const bool adds = wqe.opcode == WqeOpcode::fetch_add;
  wqe.remote_address = wr.wr.atomic.remote_addr;
  wqe.rkey = wr.wr.atomic.rkey;
  wqe.operand = adds ? 0 : wr.wr.atomic.compare_add;
  wqe.body<SendWqe::Atomic>()->swap_or_add = adds ? wr.wr.atomic.compare_add : wr.wr.atomic.swap;
  return 0;
}

int prepare_bind(const ibv_send_wr& wr, SendWqe& wqe) {
  if (!is_valid_bind(wr)) return EINVAL;
  const ibv_mw_bind_info& info = wr.bind_mw.bind_info;
  wqe.rkey = key_after_bind(wr);
  wqe.remote_address = info.addr;
  *wqe.body<SendWqe::Bind>() = {info.mr != nullptr ? info.mr->lkey : 0, info.mw_access_flags, info.length};
  return 0;
}

// A FLUSH has no payload, and takes one PSN however long its range is.
int prepare_flush(const ibv_send_wr& wr, SendWqe& wqe) {
  using wire::Feth;
  const auto [address, range_length, rkey, types, level] = FlushOperands(wr);
  const uint64_t length = level == Feth::kRange ? range_length : 0;
  if (!Feth::is_valid(types, level) || length > config::kMaxMessageSize) return EINVAL;
  static_assert(sizeof(wire::FlushRequest) <= sizeof(SendWqe::Atomic));
  *wqe.body<wire::FlushRequest>() = {Feth::of(types, level), {address, rkey, static_cast<uint32_t>(length)}};
  wqe.length = 0;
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
      stride_(static_cast<uint16_t>(sizeof(SendWqe) + inline_room(options) + trailer_size(service))),
      max_sge_(static_cast<uint8_t>(options.max_sge)),
      forced_flags_(options.signal_all ? IBV_SEND_SIGNALED : 0),
      cq_(cq),
      wqes_(memory, (size_t{mask_} + 1) * stride_),
      capacity_(options.capacity),
      max_inline_(inline_room(options)),
      router_(options.router) {
  static_assert(sizeof(Destination) % alignof(SendWqe) == 0);
}

uint32_t SendQueue::inline_room(const Options& options) {
  constexpr uint32_t kAlignment = alignof(SendWqe);
  return std::max({(options.max_inline + kAlignment - 1) & -kAlignment,
                   options.max_sge * uint32_t{sizeof(ibv_sge)}, uint32_t{sizeof(SendWqe::Atomic)}});
}

// Finishes every WQE but a reliable QP's plain send, write or read. IBV_SEND_INLINE is ignored on a WR that
// sends no payload, as HCAs ignore it.
int SendQueue::prepare_slow(const ibv_send_wr& wr, const Connection& connection, SendWqe& wqe) const {
  if (wqe.opcode == WqeOpcode::unknown) return EOPNOTSUPP;
  if (!supports(connection.service, wqe)) return EINVAL;
  switch (wqe.opcode) {
    case WqeOpcode::compare_swap:
    case WqeOpcode::fetch_add: return prepare_atomic(wr, wqe);
    case WqeOpcode::bind: return prepare_bind(wr, wqe);
    case WqeOpcode::flush: return prepare_flush(wr, wqe);
    case WqeOpcode::atomic_write:
      if (wqe.length != sizeof(uint64_t)) return EINVAL;
      copy_inline(wr, wqe.body<uint8_t>());
      return 0;
    case WqeOpcode::send:
    case WqeOpcode::write: break;
    default: return 0;
  }
  if (wqe.imm_or_inv == wire::ImmOrInv::invalidate) wqe.operand = htobe32(wr.invalidate_rkey);
  if (wqe.has(IBV_SEND_INLINE)) {
    if (wqe.length > max_inline_) return EINVAL;
    copy_inline(wr, wqe.body<uint8_t>());
  }
  return connection.service == wire::Service::ud ? prepare_datagram(wr, connection, wqe) : 0;
}

// The address handle's contents are copied, so that the application may destroy it at once.
int SendQueue::prepare_datagram(const ibv_send_wr& wr, const Connection& connection, SendWqe& wqe) const {
  constexpr uint32_t kUseOwnQkey = 1U << 31;
  const auto& [handle, qp, qkey] = wr.wr.ud;
  const Destination* destination =
      handle != nullptr ? router_->destination_of(*handle, connection.pd) : nullptr;
  if (destination == nullptr || wqe.length > connection.mtu()) return EINVAL;
  destination_of(tail_) = *destination;
  wqe.remote_address = qp & wire::kQpNumberMask;
  wqe.rkey = (qkey & kUseOwnQkey) != 0 ? connection.qkey : qkey;
  return 0;
}

// The CQE also frees the slots of the unsignaled WQEs before this one.
bool SendQueue::push_cqe(const SendWqe& wqe, ibv_wc_status status, const Connection& connection) {
  ibv_wc* wc = cq_->push(room_, head_ - std::exchange(reported_, head_), status != IBV_WC_SUCCESS);
  if (wc == nullptr) return false;
  wc->wr_id = wqe.wr_id;
  wc->status = status;
  wc->opcode = kWcOpcodes[static_cast<size_t>(wqe.opcode)];
  wc->byte_len = wqe.length;
  if (status != IBV_WC_SUCCESS) wc->vendor_err = connection.vendor_err;
  wc->qp_num = connection.number;
  return true;
}

void SendQueue::clear() {
  head_ = tail_ = reported_ = 0;
  room_ = capacity_;
}

}  // namespace rdmapmd::transport
