#include "roce/qp.h"

#include "roce/cq.h"
#include "roce/failure.h"
#include "roce/group.h"
#include "roce/shm/comp_channel.h"
#include "roce/srq.h"
#include "support/rollback.h"

namespace rdmapmd::roce {
namespace {

transport::SendQueue::Options send_options(const rdmapmd_qp_init& init, transport::Router* router = nullptr) {
  return {.capacity = init.cap.max_send_wr,
          .max_sge = init.cap.max_send_sge,
          .max_inline = init.cap.max_inline_data,
          .signal_all = init.sq_sig_all != 0,
          .router = router};
}

bool has_own_rq(const rdmapmd_qp_init& init) { return init.srq == nullptr && init.type != IBV_QPT_XRC_SEND; }

std::unique_ptr<transport::ReceiveQueue> make_rq(Group& group, const rdmapmd_qp_init& init) {
  if (!has_own_rq(init)) return nullptr;
  return std::make_unique<transport::ReceiveQueue>(
      group.context().device.memory, transport::ReceiveQueue::Options{.pd = static_cast<Pd*>(init.pd)->id,
                                                                      .capacity = init.cap.max_recv_wr,
                                                                      .max_sge = init.cap.max_recv_sge});
}

wire::Service service_of(ibv_qp_type type) {
  switch (type) {
    case IBV_QPT_RC: return wire::Service::rc;
    case IBV_QPT_UC: return wire::Service::uc;
    case IBV_QPT_UD: return wire::Service::ud;
    default: return wire::Service::xrc;
  }
}

}  // namespace

inline Group& Qp::own_group() const { return static_cast<Group&>(group); }

void Qp::round_up_caps(rdmapmd_qp_init& init) {
  init.cap.max_send_sge = std::max(init.cap.max_send_sge, 1U);
  if (has_own_rq(init)) init.cap.max_recv_sge = std::max(init.cap.max_recv_sge, 1U);
  init.cap.max_inline_data = transport::SendQueue::inline_room(send_options(init));
}

Qp::Qp(Group& owner, const rdmapmd_qp_init& init, uint32_t qp_number)
    : rdmapmd::Qp(owner, init, qp_number),
      own_rq_(make_rq(owner, init)),
      transport_(owner.context().scheduler,
                 {.number = qp_number,
                  .pd = static_cast<Pd*>(init.pd)->id,
                  .send = send_options(init, &owner.router()),
                  .send_cq = &static_cast<Cq*>(init.send_cq)->queue,
                  .receive_cq = &static_cast<Cq*>(init.recv_cq)->queue,
                  .receives = init.srq != nullptr ? &static_cast<Srq*>(init.srq)->queue : own_rq_.get(),
                  .listener = *this,
                  .service = service_of(init.type)}) {
  owner.demux().qps().add(number, *this);
  if (SharedArming* arming = owner.shared_arming())
    arming->set_cqs(owner.context().numbers.index_of(number), static_cast<Cq*>(init.recv_cq)->shared_index(),
                    static_cast<Cq*>(init.send_cq)->shared_index());
}

Qp::~Qp() {
  disconnect();
  own_group().demux().qps().remove(number);
}

// The fast path calls no function, so it has few registers to spill. All other work is in post_rest().
[[gnu::flatten]] Posted Qp::post_send(std::span<const ibv_send_wr> wrs, unsigned flags) {
  const size_t posted = wrs.size() == 1 ? transport_.post_short<wire::Service::rc>(wrs.first<1>()) : 0;
  return posted != 0 && (flags & RDMAPMD_MORE) != 0 ? Posted{posted, 0} : post_rest(wrs, posted, flags);
}

[[gnu::flatten, gnu::noinline]] Posted Qp::post_rest(std::span<const ibv_send_wr> wrs, size_t posted,
                                                     unsigned flags) {
  const bool all_or_none = (flags & RDMAPMD_ALL_OR_NONE) != 0;
  int error = 0;
  if (posted == 0 && !all_or_none)
    posted = type == IBV_QPT_RC ? transport_.post_short<wire::Service::rc>(wrs)
                                : transport_.post_short<wire::Service::xrc>(wrs);
  if (posted != wrs.size() || posted == 0)
    posted += transport_.post_send(wrs.subspan(posted), error, all_or_none);
  if ((flags & RDMAPMD_MORE) == 0) own_group().flush();
  return {posted, error};
}

Posted Qp::post_receive(std::span<const ibv_recv_wr> wrs) {
  int error = 0;
  const size_t count = transport_.post_receive(wrs, error);
  return {count, error};
}

Result<> Qp::modify(const ibv_qp_attr& next, int /*mask*/) {
  if (next.qp_state != IBV_QPS_RESET && next.qp_state != IBV_QPS_ERR)
    RDMAPMD_TRY(own_group().context().medium().require_present());
  if (next.qp_state == IBV_QPS_RESET) disconnect();
  if (next.qp_state == IBV_QPS_RTR)
    RDMAPMD_TRY(connect(next));
  else
    transport_.modify(next);
  if (path_.link_state && next.qp_state >= IBV_QPS_RTR) path_.link_state->on_modified(next);
  return {};
}

Result<> Qp::connect(const ibv_qp_attr& next) {
  const Medium& medium = own_group().context().medium();
  if (is_ud()) {
    ibv_qp_attr with_mtu = next;
    with_mtu.path_mtu = medium.properties.path_mtu;
    transport_.modify(with_mtu);
    transport_.set_route(&path_);
    return {};
  }
  auto peer = medium.peer_of(next, number);
  RDMAPMD_TRY(peer);
  own_group().router().resolve(path_, peer->address, next.dest_qp_num, own_group().context().clock.now());
  Rollback resolved([this] { path_.link_state.reset(); });
  transport_.modify(next);
  resolved.cancel();
  own_group().router().connect(path_, *peer);
  return {};
}

void Qp::disconnect() {
  transport_.queue_final_ack();
  own_group().flush();
  own_group().context().extbuf_refs().on_disconnected(path_);
  path_.unlink();
  path_.set_route({});
  path_.link_state.reset();
}

void Qp::on_qp_failure(const transport::QpFailure& failure) {
  trace_failure(number, failure);
  set_error([&] { return describe(failure); });
}

void Qp::on_error_state() {
  if (path_.link_state) path_.link_state->on_error_state();
}

Result<> Qp::attach(const ibv_gid& gid) {
  return own_group().demux().attach_multicast(wire::Address::of(gid), *this);
}

void Qp::detach(const ibv_gid& gid) { own_group().demux().detach_multicast(wire::Address::of(gid), *this); }

std::optional<uint32_t> Qp::paced_rate() const {
  constexpr float kMegabitsInBytePerNanosecond = 8000;
  if (!transport_.pacer().is_limiting()) return std::nullopt;
  return static_cast<uint32_t>(transport_.pacer().rate() * kMegabitsInBytePerNanosecond);
}

Result<> Qp::refresh(ibv_qp_attr& current) {
  if (path_.link_state) path_.link_state->catch_up();
  current.qp_state = transport_.state();
  current.sq_draining = transport_.draining() ? 1 : 0;
  if (is_ud()) return {};
  if (current.qp_state == IBV_QPS_RTS) current.sq_psn = transport_.send_psn().value();
  if (current.qp_state == IBV_QPS_RTS || current.qp_state == IBV_QPS_RTR)
    current.rq_psn = transport_.receive_psn().value();
  return {};
}

}  // namespace rdmapmd::roce
