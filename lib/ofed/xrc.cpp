// The XRC calls of OFED 1.x, on today's verbs.
#define RDMAPMD_OFED_LIBRARY
#include <infiniband/verbs.h>

#include <bit>
#include <map>
#include <memory>
#include <mutex>

namespace {

constexpr uint32_t kStandInHandle = 0xffffffff;

struct Domain : ibv_xrc_domain {
  ibv_xrcd* xrcd;
  std::mutex mutex;
  std::map<uint32_t, ibv_qp*> registered;
};

struct StandIn : ibv_ofed_srq {
  ibv_srq* real;
};

// What is known of some of verbs' own objects.
template <class Object, class Value>
class Notes {
 public:
  // False if there is no memory.
  bool add(Object* object, Value* value) try {
    const std::scoped_lock lock(mutex_);
    notes_[object] = value;
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }

  Value* find(Object* object) {
    const std::scoped_lock lock(mutex_);
    const auto found = notes_.find(object);
    return found == notes_.end() ? nullptr : found->second;
  }

  // Another thread may have made an object at the same address since.
  void remove(Object* object, Value* value) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = notes_.find(object); found != notes_.end() && found->second == value)
      notes_.erase(found);
  }

 private:
  std::mutex mutex_;
  std::map<Object*, Value*> notes_;
};

Notes<ibv_srq, StandIn> stand_ins;
Notes<ibv_qp, ibv_xrc_domain> domains_of_initiators;

bool is_stand_in(const ibv_ofed_srq* srq) { return srq != nullptr && srq->handle == kStandInHandle; }

ibv_srq* real_of(ibv_ofed_srq* srq) {
  return is_stand_in(srq) ? static_cast<StandIn*>(srq)->real : reinterpret_cast<ibv_srq*>(srq);
}

Domain& domain_of(ibv_xrc_domain* domain) { return *static_cast<Domain*>(domain); }

template <class Result = std::nullptr_t>
Result refuse(int error, Result result = nullptr) {
  errno = error;
  return result;
}

ibv_qp* open_target(Domain& domain, uint32_t number) {
  ibv_qp_open_attr attr{.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
                        .qp_num = number,
                        .xrcd = domain.xrcd,
                        .qp_type = IBV_QPT_XRC_RECV};
  return ibv_open_qp(domain.context, &attr);
}

// With the domain's mutex held. Null is the result of a call that failed.
int keep_registered(Domain& domain, ibv_qp* qp) try {
  if (qp == nullptr) return errno;
  domain.registered[qp->qp_num] = qp;
  return 0;
} catch (const std::bad_alloc&) {
  ibv_destroy_qp(qp);
  return refuse(ENOMEM, ENOMEM);
}

// The caller need not be registered.
template <class Work>
int with_target(ibv_xrc_domain* domain, uint32_t number, Work work) {
  ibv_qp* qp = open_target(domain_of(domain), number);
  if (qp == nullptr) return errno;
  const int error = work(qp);
  ibv_destroy_qp(qp);
  return error;
}

bool is_of_qp(ibv_event_type type) {
  return (type >= IBV_EVENT_QP_FATAL && type <= IBV_EVENT_PATH_MIG_ERR) ||
         type == IBV_EVENT_QP_LAST_WQE_REACHED;
}
bool is_of_srq(ibv_event_type type) {
  return type == IBV_EVENT_SRQ_ERR || type == IBV_EVENT_SRQ_LIMIT_REACHED;
}

}  // namespace

ibv_xrc_domain* ibv_open_xrc_domain(ibv_context* context, int fd, int oflag) {
  std::unique_ptr<Domain> domain(new (std::nothrow) Domain{{context}});
  if (!domain) return refuse(ENOMEM);
  ibv_xrcd_init_attr attr{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd, oflag};
  domain->xrcd = ibv_open_xrcd(context, &attr);
  return domain->xrcd != nullptr ? domain.release() : nullptr;
}

int ibv_close_xrc_domain(ibv_xrc_domain* domain) {
  const int error = ibv_close_xrcd(domain_of(domain).xrcd);
  if (error == 0) delete &domain_of(domain);
  return error;
}

ibv_ofed_srq* ibv_create_xrc_srq(ibv_pd* pd, ibv_xrc_domain* domain, ibv_cq* cq, ibv_srq_init_attr* init) {
  if (domain == nullptr) return refuse(EINVAL);
  std::unique_ptr<StandIn> srq(
      new (std::nothrow) StandIn{{pd->context, init->srq_context, pd, kStandInHandle, 0, domain, cq}});
  if (!srq) return refuse(ENOMEM);
  ibv_srq_init_attr_ex attr{.attr = init->attr,
                            .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                         IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                            .srq_type = IBV_SRQT_XRC,
                            .pd = pd,
                            .xrcd = domain_of(domain).xrcd,
                            .cq = cq};
  srq->real = ibv_create_srq_ex(pd->context, &attr);
  if (srq->real == nullptr) return nullptr;
  if (ibv_get_srq_num(srq->real, &srq->xrc_srq_num) != 0 || !stand_ins.add(srq->real, srq.get())) {
    ibv_destroy_srq(srq->real);
    return refuse(ENOMEM);
  }
  init->attr = attr.attr;
  return srq.release();
}

int ibv_create_xrc_rcv_qp(ibv_ofed_qp_init_attr* init, uint32_t* number) {
  if (init->xrc_domain == nullptr) return refuse(EINVAL, EINVAL);
  Domain& domain = domain_of(init->xrc_domain);
  ibv_qp_init_attr_ex attr{
      .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = domain.xrcd};
  const std::scoped_lock lock(domain.mutex);
  ibv_qp* qp = ibv_create_qp_ex(domain.context, &attr);
  if (qp != nullptr) *number = qp->qp_num;
  return keep_registered(domain, qp);
}

int ibv_modify_xrc_rcv_qp(ibv_xrc_domain* domain, uint32_t number, ibv_qp_attr* attr, int mask) {
  return with_target(domain, number, [=](ibv_qp* qp) { return ibv_modify_qp(qp, attr, mask); });
}

int ibv_query_xrc_rcv_qp(ibv_xrc_domain* domain, uint32_t number, ibv_qp_attr* attr, int mask,
                         ibv_ofed_qp_init_attr* init) {
  return with_target(domain, number, [=](ibv_qp* qp) {
    ibv_qp_init_attr unused{};
    *init = {.qp_type = IBV_QPT_XRC, .xrc_domain = domain};
    return ibv_query_qp(qp, attr, mask, &unused);
  });
}

int ibv_reg_xrc_rcv_qp(ibv_xrc_domain* handle, uint32_t number) {
  Domain& domain = domain_of(handle);
  const std::scoped_lock lock(domain.mutex);
  return domain.registered.contains(number) ? 0 : keep_registered(domain, open_target(domain, number));
}

int ibv_unreg_xrc_rcv_qp(ibv_xrc_domain* handle, uint32_t number) {
  Domain& domain = domain_of(handle);
  const std::scoped_lock lock(domain.mutex);
  const auto found = domain.registered.find(number);
  if (found == domain.registered.end()) return refuse(EINVAL, EINVAL);
  const int error = ibv_destroy_qp(found->second);
  if (error == 0) domain.registered.erase(found);
  return error;
}

ibv_ofed_srq* ibv_ofed_create_srq(ibv_pd* pd, ibv_srq_init_attr* init) {
  return reinterpret_cast<ibv_ofed_srq*>(ibv_create_srq(pd, init));
}

int ibv_ofed_modify_srq(ibv_ofed_srq* srq, ibv_srq_attr* attr, int mask) {
  return ibv_modify_srq(real_of(srq), attr, mask);
}

int ibv_ofed_query_srq(ibv_ofed_srq* srq, ibv_srq_attr* attr) { return ibv_query_srq(real_of(srq), attr); }

int ibv_ofed_post_srq_recv(ibv_ofed_srq* srq, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) {
  return ibv_post_srq_recv(real_of(srq), wr, bad_wr);
}

int ibv_ofed_destroy_srq(ibv_ofed_srq* srq) {
  StandIn* stand_in = is_stand_in(srq) ? static_cast<StandIn*>(srq) : nullptr;
  const int error = ibv_destroy_srq(real_of(srq));
  if (error != 0 || stand_in == nullptr) return error;
  stand_ins.remove(stand_in->real, stand_in);
  delete stand_in;
  return 0;
}

ibv_qp* ibv_ofed_create_qp(ibv_pd* pd, ibv_ofed_qp_init_attr* init) {
  const bool xrc = init->qp_type == IBV_QPT_XRC;
  ibv_qp_init_attr attr{init->qp_context, init->send_cq, init->recv_cq,   xrc ? nullptr : real_of(init->srq),
                        init->cap,        init->qp_type, init->sq_sig_all};
  ibv_qp* qp = ibv_create_qp(pd, &attr);
  if (qp == nullptr) return nullptr;
  if (xrc && !domains_of_initiators.add(qp, init->xrc_domain)) {
    ibv_destroy_qp(qp);
    return refuse(ENOMEM);
  }
  init->cap = attr.cap;
  return qp;
}

int ibv_ofed_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int mask, ibv_ofed_qp_init_attr* init) {
  const int error = ibv_query_qp(qp, attr, mask, reinterpret_cast<ibv_qp_init_attr*>(init));
  if (error == 0 && qp->qp_type == IBV_QPT_XRC) init->xrc_domain = domains_of_initiators.find(qp);
  return error;
}

int ibv_ofed_destroy_qp(ibv_qp* qp) {
  domains_of_initiators.remove(qp, domains_of_initiators.find(qp));
  return ibv_destroy_qp(qp);
}

// An event of a receive QP names it by number, so it is acknowledged at once.
int ibv_ofed_get_async_event(ibv_context* context, ibv_ofed_async_event* old) {
  ibv_async_event event{};
  if (ibv_get_async_event(context, &event) != 0) return -1;
  *old = std::bit_cast<ibv_ofed_async_event>(event);
  if (is_of_qp(event.event_type) && event.element.qp->qp_type == IBV_QPT_XRC_RECV) {
    old->element.xrc_qp_num = event.element.qp->qp_num;
    const uint32_t flagged = event.event_type | IBV_XRC_QP_EVENT_FLAG;
    memcpy(&old->event_type, &flagged, sizeof flagged);
    ibv_ack_async_event(&event);
  } else if (StandIn* srq = is_of_srq(event.event_type) ? stand_ins.find(event.element.srq) : nullptr) {
    old->element.srq = srq;
  }
  return 0;
}

void ibv_ofed_ack_async_event(ibv_ofed_async_event* old) {
  uint32_t flagged = 0;  // which is no value of the enum
  memcpy(&flagged, &old->event_type, sizeof flagged);
  if ((flagged & IBV_XRC_QP_EVENT_FLAG) != 0) return;
  auto event = std::bit_cast<ibv_async_event>(*old);
  if (is_of_srq(event.event_type)) event.element.srq = real_of(old->element.srq);
  ibv_ack_async_event(&event);
}
