// The random walk's steps that create, modify and destroy CQs, SRQs and QPs.
#include <poll.h>

#include "reliability/walk.h"
#include "support/require.h"

namespace rdmapmd::test::reference {

// No CQ can overrun, because each has room for every WR that the walk's queues can hold.
constexpr uint32_t kMinCqEntries = 1024, kMaxQps = 8;

void Walk::use_cq() {
  const uint32_t wrong = pick_invalid() ? rng_.among({1U, 2U}) : 0;
  uint32_t entries = wrong == 0 ? kMinCqEntries + rng_.below(2000) : wrong == 1 ? 0 : UINT32_MAX;
  if (model_.cqs.size() < 4 && rng_.percent(40)) {
    Group* group = pick(model_.groups);
    auto context = std::make_unique<Cq*>();
    rdmapmd_cq_init init{.size = sizeof init, .context = context.get(), .entries = entries};
    const int expected = group == nullptr || wrong != 0 ? EINVAL : 0;
    Cq* made = keep(model_.cqs, RDMAPMD_CONTROL(expected, create_cq, handle_of(group), &init), {group});
    if (made == nullptr) return;
    require(init.entries >= entries, "a CQ is as large as was asked for");
    made->group = group;
    *(made->context = std::move(context)) = made;
    return;
  }
  Cq* cq = pick(model_.cqs);
  if (cq != nullptr && rng_.percent(50)) return poll(*cq);
  if (cq != nullptr && rng_.percent(50)) {
    cq->armed = true;
    return RDMAPMD_DATA(req_notify_cq, cq->handle, 0);
  }
  const bool is_too_small = cq != nullptr && cq->expected.size() > 1 && !iwarp_ && rng_.percent(30);
  if (is_too_small) entries = 1;
  RDMAPMD_CONTROL(cq == nullptr || wrong != 0 || is_too_small ? EINVAL
                  : iwarp_                                    ? EOPNOTSUPP
                                                              : 0,
                  resize_cq, handle_of(cq), &entries);
}

// The channel and its CQ last for this step only.
void Walk::use_comp_channel() {
  if (!rng_.percent(20)) return;
  rdmapmd_device* device = pick_invalid() ? nullptr : node_.device;
  rdmapmd_comp_channel* channel =
      RDMAPMD_CONTROL(device == nullptr ? EINVAL : 0, create_comp_channel, device);
  if (channel != nullptr) {
    rdmapmd_cq_init init{.size = sizeof init, .entries = 1, .channel = channel};
    rdmapmd_cq* cq = RDMAPMD_CONTROL(0, create_cq, node_.group, &init);
    RDMAPMD_CONTROL(EBUSY, destroy_comp_channel, channel);
    pollfd watched{RDMAPMD_DATA(comp_channel_fd, channel), POLLIN};
    bool is_readable = false, is_signalled = false;
    for (int turn = 0; turn < 8; ++turn) {
      if (rng_.percent(20)) {
        require((RDMAPMD_DATA(mask_comp_channel, channel) == 1) != std::exchange(is_signalled, true),
                "only an idle channel is masked");
      } else if (rng_.percent(50)) {
        RDMAPMD_DATA(signal_comp_channel, channel);
        is_readable |= !std::exchange(is_signalled, true);
      } else if (is_signalled && !is_readable) {
        RDMAPMD_DATA(reset_comp_channel, channel);
        is_signalled = false;
      } else {
        require(
            RDMAPMD_DATA(wait_comp_channel, channel, 0) == (std::exchange(is_readable, false) ? 0 : -EAGAIN),
            "a channel has one signal at most");
      }
      require((::poll(&watched, 1, 0) == 1) == is_readable, "a channel is readable while it has a signal");
    }
    RDMAPMD_CONTROL(0, destroy_cq, cq);
  }
  RDMAPMD_CONTROL(channel == nullptr ? EINVAL : 0, destroy_comp_channel, channel);
}

void Walk::make_srq() {
  if (model_.srqs.size() >= 3) return;
  Group* group = pick(model_.groups);
  Pd* pd = pick_pd();
  const bool is_xrc = has(IBV_DEVICE_XRC) && rng_.percent(25);
  Xrcd* xrcd = is_xrc ? pick(model_.xrcds) : nullptr;
  Cq* cq = is_xrc ? pick(model_.cqs) : nullptr;
  rdmapmd_srq_init init{.size = sizeof init,
                        .pd = handle_of(pd),
                        .type = is_xrc ? IBV_SRQT_XRC : IBV_SRQT_BASIC,
                        .attr = {pick_invalid() ? rng_.among({0U, UINT32_MAX}) : rng_.between(1, 12), 1},
                        .pool = rng_.percent(25) ? static_cast<rte_mempool*>(pool_) : nullptr,
                        .xrcd = handle_of(xrcd),
                        .cq = handle_of(cq)};
  const bool is_legal = group != nullptr && pd != nullptr && init.attr.max_wr <= 12 &&
                        (is_xrc || init.attr.max_wr != 0) &&
                        (!is_xrc || (xrcd != nullptr && cq != nullptr && cq->group == group));
  Srq* made = keep(model_.srqs, RDMAPMD_CONTROL(is_legal ? 0 : EINVAL, create_srq, handle_of(group), &init),
                   {group, pd, xrcd, cq});
  if (made == nullptr) return;
  made->group = group;
  made->pd = pd;
  made->receives.capacity = init.attr.max_wr;
  made->is_xrc = is_xrc;
  made->is_pool_fed = init.pool != nullptr;
}

void Walk::use_srq() {
  Srq* srq = pick(model_.srqs);
  uint32_t number = 0;
  RDMAPMD_CONTROL(srq == nullptr ? EINVAL
                  : srq->is_xrc  ? 0
                                 : EOPNOTSUPP,
                  get_srq_num, handle_of(srq), &number);
  ibv_srq_attr attributes{.max_wr = rng_.below(16), .srq_limit = rng_.below(8)};
  if (srq == nullptr) RDMAPMD_CONTROL(EINVAL, modify_srq, nullptr, &attributes, IBV_SRQ_LIMIT);
  if (srq != nullptr && !srq->is_pool_fed) {
    Queue& queue = srq->receives;
    const bool fits = attributes.max_wr >= std::max({queue.held, srq->limit, 1U});
    if (rng_.percent(50)) {
      const int expected = !has(IBV_DEVICE_SRQ_RESIZE) ? EOPNOTSUPP : fits ? 0 : EINVAL;
      if (RDMAPMD_CONTROL(expected, modify_srq, srq->handle, &attributes, IBV_SRQ_MAX_WR) == 0)
        queue.capacity = attributes.max_wr;
    } else if (RDMAPMD_CONTROL(attributes.srq_limit > queue.capacity ? EINVAL : 0, modify_srq, srq->handle,
                               &attributes, IBV_SRQ_LIMIT) == 0) {
      srq->limit = attributes.srq_limit;
    }
  }
  if (RDMAPMD_CONTROL(srq == nullptr ? EINVAL : 0, query_srq, handle_of(srq), &attributes) == 0)
    require(attributes.max_wr == srq->receives.capacity && attributes.srq_limit == srq->limit,
            "an SRQ has the size and the limit that it was given");
}

void Walk::make_qp() {
  if (model_.qps.size() >= kMaxQps + 2 || std::ranges::count(model_.qps, nullptr, &Qp::xrcd) >= kMaxQps)
    return;
  Cq *send_cq = pick(model_.cqs), *recv_cq = rng_.percent(60) ? send_cq : pick(model_.cqs);
  Group* group = send_cq != nullptr && !pick_invalid() ? send_cq->group : pick(model_.groups);
  Srq* srq = rng_.percent(40) ? pick(model_.srqs) : nullptr;
  Pd* pd = pick_pd();
  const auto type =
      rng_.percent(55)
          ? IBV_QPT_RC
          : rng_.among({IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_UD, IBV_QPT_XRC_SEND, IBV_QPT_RAW_PACKET});
  rdmapmd_qp_init init{.size = sizeof init,
                       .pd = handle_of(pd),
                       .type = type,
                       .send_cq = handle_of(send_cq),
                       .recv_cq = handle_of(recv_cq),
                       .srq = handle_of(srq),
                       .cap = {rng_.between(1, 6), rng_.between(1, 6), pick_invalid() ? 1000U : 1U, 1}};
  if (type == IBV_QPT_XRC_SEND) recv_cq = send_cq, srq = nullptr;
  const bool is_legal = pd != nullptr && send_cq != nullptr && recv_cq != nullptr &&
                        send_cq->group == group && recv_cq->group == group && init.cap.max_send_sge == 1 &&
                        (srq == nullptr || (srq->group == group && !srq->is_xrc));
  const bool is_unknown = type == IBV_QPT_RAW_PACKET || (type == IBV_QPT_XRC_SEND && !has(IBV_DEVICE_XRC));
  const int expected = group == nullptr               ? EINVAL
                       : is_unknown                   ? EOPNOTSUPP
                       : !is_legal                    ? EINVAL
                       : iwarp_ && type != IBV_QPT_RC ? EOPNOTSUPP
                                                      : 0;
  Qp* made = keep(model_.qps, RDMAPMD_CONTROL(expected, create_qp, handle_of(group), &init),
                  {group, pd, send_cq, recv_cq, srq});
  if (made == nullptr) return;
  std::tie(made->group, made->pd, made->send_cq, made->recv_cq, made->srq, made->type) =
      std::tuple(group, pd, send_cq, recv_cq, srq, type);
  made->sends.capacity = init.cap.max_send_wr;
  made->receives.capacity = init.cap.max_recv_wr;
}

void Walk::make_xrc_target() {
  if (model_.qps.size() >= kMaxQps + 2 || rng_.percent(70)) return;
  Group* group = pick(model_.groups);
  const Qp* other = pick(model_.qps, [](const Qp& qp) { return qp.type == IBV_QPT_XRC_RECV; });
  Xrcd* xrcd = other != nullptr && rng_.percent(70) ? other->xrcd : pick(model_.xrcds);
  rdmapmd_qp_init init{.size = sizeof init, .type = IBV_QPT_XRC_RECV, .xrcd = handle_of(xrcd)};
  const uint32_t number = other != nullptr ? RDMAPMD_DATA(qp_num, other->handle) : kNoQp;
  const bool opens = rng_.percent(50), is_legal = group != nullptr && xrcd != nullptr;
  const int expected = is_legal ? 0 : group != nullptr && !has(IBV_DEVICE_XRC) ? EOPNOTSUPP : EINVAL;
  rdmapmd_qp* handle = opens
                           ? RDMAPMD_CONTROL(is_legal && other != nullptr && other->xrcd == xrcd ? 0 : EINVAL,
                                             open_qp, handle_of(group), handle_of(xrcd), number, nullptr)
                           : RDMAPMD_CONTROL(expected, create_qp, handle_of(group), &init);
  Qp* made = keep(model_.qps, handle, {group, xrcd});
  if (made == nullptr) return;
  std::tie(made->group, made->xrcd, made->type) = std::tuple(group, xrcd, IBV_QPT_XRC_RECV);
  if (opens) made->state = other->state;
}

// A QP that has no peer is pointed at a QPN that does not exist.
void Walk::modify_qp() {
  Qp* qp = pick(model_.qps, [this](const Qp& each) { return each.peer == nullptr || rng_.percent(15); });
  ibv_qp_attr attributes = QpParams{}.attributes(remote_gid_, kNoQp);
  if (qp == nullptr) return void(RDMAPMD_CONTROL(EINVAL, modify_qp, nullptr, &attributes, 0));
  const ibv_qp_state from = *qp->state;
  const auto to = attributes.qp_state =
      static_cast<ibv_qp_state>(from < IBV_QPS_RTS && rng_.percent(70) ? from + 1 : rng_.below(8));
  // SQD finishes draining only when every WR is acknowledged, and an XRC target has no send queue to drain.
  if (to == IBV_QPS_SQD && (!qp->sends.pending.empty() || qp->type == IBV_QPT_XRC_RECV)) return;
  if (qp->peer != nullptr && (to == IBV_QPS_RESET || to == IBV_QPS_ERR)) return disconnect(*qp);
  const bool is_next_state = to == from + 1 && to <= IBV_QPS_RTS;
  int mask = is_next_state ? mask_for(to, qp->type > IBV_QPT_UD ? IBV_QPT_RC : qp->type) : int{IBV_QP_STATE};
  const bool is_bad_mask = pick_invalid();
  if (is_bad_mask) mask = is_next_state && to == IBV_QPS_INIT ? mask & ~IBV_QP_PORT : mask | IBV_QP_ALT_PATH;
  const bool is_unsupported = (iwarp_ && to == IBV_QPS_RTR) || ((iwarp_ || mlx5_) && to == IBV_QPS_SQD);
  const int expected = is_bad_mask || !is_valid_transition(from, to) ? EINVAL
                       : is_unsupported                              ? EOPNOTSUPP
                                                                     : 0;
  if (RDMAPMD_CONTROL(expected, modify_qp, qp->handle, &attributes, mask) == 0) on_moved(*qp, to);
  RDMAPMD_CONTROL(0, query_qp, qp->handle, &attributes);
  require(attributes.qp_state == *qp->state, "a QP is in the state that it was moved to");
}

void Walk::move(Qp& qp, ibv_qp_state to) {
  const ibv_qp_attr attributes{.qp_state = to};
  RDMAPMD_CONTROL(0, modify_qp, qp.handle, &attributes, IBV_QP_STATE);
  on_moved(qp, to);
}

void Walk::on_moved(Qp& qp, ibv_qp_state to) {
  if (to == IBV_QPS_ERR && *qp.state != to && qp.srq != nullptr)
    expected_events_.emplace(IBV_EVENT_QP_LAST_WQE_REACHED, qp.handle);
  *qp.state = to;
  if (to == IBV_QPS_ERR) qp.flush();
  if (to == IBV_QPS_RESET) qp.reset();
  settle();
}

void Walk::use_multicast() {
  Qp* qp = pick(model_.qps, [this](const Qp& each) { return each.type == IBV_QPT_UD || pick_invalid(); });
  const ibv_gid group = node_.multicast_gid();
  const bool is_datagram = qp != nullptr && qp->type == IBV_QPT_UD;
  if (rng_.percent(30)) {
    if (RDMAPMD_CONTROL(is_datagram ? 0 : EINVAL, attach_mcast, handle_of(qp), &group) == 0)
      qp->is_attached = true;
  } else if (RDMAPMD_CONTROL(is_datagram && qp->is_attached ? 0 : EINVAL, detach_mcast, handle_of(qp),
                             &group) == 0) {
    qp->is_attached = false;
  }
}

void Walk::destroy_qp(Qp* qp) {
  if (qp != nullptr && qp->peer != nullptr) return rng_.percent(30) ? disconnect(*qp) : void();
  if (RDMAPMD_CONTROL(qp == nullptr ? EINVAL : qp->is_attached ? EBUSY : 0, destroy_qp, handle_of(qp)) != 0)
    return;
  qp->reset();
  model_.qps.remove_if([qp](const Qp& each) { return &each == qp; });
}

}  // namespace rdmapmd::test::reference
