// The XRC calls of OFED 1.x, implemented on standard verbs. OFED's receive QP is an IBV_QPT_XRC_RECV QP, and
// a process is registered with it while it holds a handle from ibv_create_qp_ex or ibv_open_qp.
#define RDMAPMD_OFED_LIBRARY
#include <infiniband/verbs.h>

#include <bit>
#include <map>
#include <memory>
#include <mutex>

namespace {

// The `handle` that tells an XrcSrq from an ordinary ibv_srq.
constexpr uint32_t kXrcSrqHandle = 0xffffffff;

struct Domain : ibv_xrc_domain {
  ibv_xrcd* xrcd;
  std::mutex mutex;
  std::map<uint32_t, ibv_qp*> registered;  // the receive QPs that the caller is registered with, by QPN
};

// Wraps an XRC SRQ, since OFED's ibv_srq has fields that the standard one lacks.
struct XrcSrq : ibv_ofed_srq {
  ibv_srq* verbs_srq;
};

// A thread-safe map that attaches a value to a standard verbs object.
template <class Object, class Value>
class SideTable {
 public:
  // Returns false if there is no memory.
  bool add(Object* object, Value* value) try {
    const std::scoped_lock lock(mutex_);
    values_[object] = value;
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }

  Value* find(Object* object) {
    const std::scoped_lock lock(mutex_);
    const auto found = values_.find(object);
    return found == values_.end() ? nullptr : found->second;
  }

  // The value must match too, since another thread may have created an object at the same address meanwhile.
  void remove(Object* object, Value* value) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = values_.find(object); found != values_.end() && found->second == value)
      values_.erase(found);
  }

 private:
  std::mutex mutex_;
  std::map<Object*, Value*> values_;
};

SideTable<ibv_srq, XrcSrq> xrc_srqs;
SideTable<ibv_qp, ibv_xrc_domain> send_qp_domains;

bool is_xrc_srq(const ibv_ofed_srq* srq) { return srq != nullptr && srq->handle == kXrcSrqHandle; }

ibv_srq* unwrap(ibv_ofed_srq* srq) {
  return is_xrc_srq(srq) ? static_cast<XrcSrq*>(srq)->verbs_srq : reinterpret_cast<ibv_srq*>(srq);
}

Domain& domain_of(ibv_xrc_domain* domain) { return *static_cast<Domain*>(domain); }

template <class Result = std::nullptr_t>
Result set_errno(int error, Result result = nullptr) {
  errno = error;
  return result;
}

ibv_qp* open_recv_qp(Domain& domain, uint32_t qp_num) {
  ibv_qp_open_attr attr{.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
                        .qp_num = qp_num,
                        .xrcd = domain.xrcd,
                        .qp_type = IBV_QPT_XRC_RECV};
  return ibv_open_qp(domain.context, &attr);
}

// Records a handle of a receive QP. `qp` is null if the call that opened it failed. Returns 0 or an errno.
// The caller holds the domain's mutex.
int add_registration(Domain& domain, ibv_qp* qp) try {
  if (qp == nullptr) return errno;
  domain.registered[qp->qp_num] = qp;
  return 0;
} catch (const std::bad_alloc&) {
  ibv_destroy_qp(qp);
  return set_errno(ENOMEM, ENOMEM);
}

// Runs `work` on a temporary handle of a receive QP, so the caller need not be registered with it.
template <class Work>
int with_recv_qp(ibv_xrc_domain* domain, uint32_t qp_num, Work work) {
  ibv_qp* qp = open_recv_qp(domain_of(domain), qp_num);
  if (qp == nullptr) return errno;
  const int error = work(qp);
  ibv_destroy_qp(qp);
  return error;
}

bool is_qp_event(ibv_event_type type) {
  return (type >= IBV_EVENT_QP_FATAL && type <= IBV_EVENT_PATH_MIG_ERR) ||
         type == IBV_EVENT_QP_LAST_WQE_REACHED;
}
bool is_srq_event(ibv_event_type type) {
  return type == IBV_EVENT_SRQ_ERR || type == IBV_EVENT_SRQ_LIMIT_REACHED;
}

}  // namespace

ibv_xrc_domain* ibv_open_xrc_domain(ibv_context* context, int fd, int oflag) {
  std::unique_ptr<Domain> domain(new (std::nothrow) Domain{{context}});
  if (!domain) return set_errno(ENOMEM);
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
  if (domain == nullptr) return set_errno(EINVAL);
  std::unique_ptr<XrcSrq> srq(new (std::nothrow)
                                  XrcSrq{{pd->context, init->srq_context, pd, kXrcSrqHandle, 0, domain, cq}});
  if (!srq) return set_errno(ENOMEM);
  ibv_srq_init_attr_ex attr{.attr = init->attr,
                            .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                         IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                            .srq_type = IBV_SRQT_XRC,
                            .pd = pd,
                            .xrcd = domain_of(domain).xrcd,
                            .cq = cq};
  srq->verbs_srq = ibv_create_srq_ex(pd->context, &attr);
  if (srq->verbs_srq == nullptr) return nullptr;
  if (ibv_get_srq_num(srq->verbs_srq, &srq->xrc_srq_num) != 0 || !xrc_srqs.add(srq->verbs_srq, srq.get())) {
    ibv_destroy_srq(srq->verbs_srq);
    return set_errno(ENOMEM);
  }
  init->attr = attr.attr;
  return srq.release();
}

int ibv_create_xrc_rcv_qp(ibv_ofed_qp_init_attr* init, uint32_t* qp_num) {
  if (init->xrc_domain == nullptr) return set_errno(EINVAL, EINVAL);
  Domain& domain = domain_of(init->xrc_domain);
  ibv_qp_init_attr_ex attr{
      .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = domain.xrcd};
  const std::scoped_lock lock(domain.mutex);
  ibv_qp* qp = ibv_create_qp_ex(domain.context, &attr);
  if (qp != nullptr) *qp_num = qp->qp_num;
  return add_registration(domain, qp);
}

int ibv_modify_xrc_rcv_qp(ibv_xrc_domain* domain, uint32_t qp_num, ibv_qp_attr* attr, int mask) {
  return with_recv_qp(domain, qp_num, [=](ibv_qp* qp) { return ibv_modify_qp(qp, attr, mask); });
}

int ibv_query_xrc_rcv_qp(ibv_xrc_domain* domain, uint32_t qp_num, ibv_qp_attr* attr, int mask,
                         ibv_ofed_qp_init_attr* init) {
  return with_recv_qp(domain, qp_num, [=](ibv_qp* qp) {
    ibv_qp_init_attr unused{};
    *init = {.qp_type = IBV_QPT_XRC, .xrc_domain = domain};
    return ibv_query_qp(qp, attr, mask, &unused);
  });
}

int ibv_reg_xrc_rcv_qp(ibv_xrc_domain* handle, uint32_t qp_num) {
  Domain& domain = domain_of(handle);
  const std::scoped_lock lock(domain.mutex);
  return domain.registered.contains(qp_num) ? 0 : add_registration(domain, open_recv_qp(domain, qp_num));
}

int ibv_unreg_xrc_rcv_qp(ibv_xrc_domain* handle, uint32_t qp_num) {
  Domain& domain = domain_of(handle);
  const std::scoped_lock lock(domain.mutex);
  const auto found = domain.registered.find(qp_num);
  if (found == domain.registered.end()) return set_errno(EINVAL, EINVAL);
  const int error = ibv_destroy_qp(found->second);
  if (error == 0) domain.registered.erase(found);
  return error;
}

ibv_ofed_srq* ibv_ofed_create_srq(ibv_pd* pd, ibv_srq_init_attr* init) {
  return reinterpret_cast<ibv_ofed_srq*>(ibv_create_srq(pd, init));
}

int ibv_ofed_modify_srq(ibv_ofed_srq* srq, ibv_srq_attr* attr, int mask) {
  return ibv_modify_srq(unwrap(srq), attr, mask);
}

int ibv_ofed_query_srq(ibv_ofed_srq* srq, ibv_srq_attr* attr) { return ibv_query_srq(unwrap(srq), attr); }

int ibv_ofed_post_srq_recv(ibv_ofed_srq* srq, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) {
  return ibv_post_srq_recv(unwrap(srq), wr, bad_wr);
}

int ibv_ofed_destroy_srq(ibv_ofed_srq* srq) {
  XrcSrq* wrapper = is_xrc_srq(srq) ? static_cast<XrcSrq*>(srq) : nullptr;
  const int error = ibv_destroy_srq(unwrap(srq));
  if (error != 0 || wrapper == nullptr) return error;
  xrc_srqs.remove(wrapper->verbs_srq, wrapper);
  delete wrapper;
  return 0;
}

ibv_qp* ibv_ofed_create_qp(ibv_pd* pd, ibv_ofed_qp_init_attr* init) {
  const bool xrc = init->qp_type == IBV_QPT_XRC;
  ibv_qp_init_attr attr{init->qp_context, init->send_cq, init->recv_cq,   xrc ? nullptr : unwrap(init->srq),
                        init->cap,        init->qp_type, init->sq_sig_all};
  ibv_qp* qp = ibv_create_qp(pd, &attr);
  if (qp == nullptr) return nullptr;
  if (xrc && !send_qp_domains.add(qp, init->xrc_domain)) {
    ibv_destroy_qp(qp);
    return set_errno(ENOMEM);
  }
  init->cap = attr.cap;
  return qp;
}

int ibv_ofed_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int mask, ibv_ofed_qp_init_attr* init) {
  const int error = ibv_query_qp(qp, attr, mask, reinterpret_cast<ibv_qp_init_attr*>(init));
  if (error == 0 && qp->qp_type == IBV_QPT_XRC) init->xrc_domain = send_qp_domains.find(qp);
  return error;
}

int ibv_ofed_destroy_qp(ibv_qp* qp) {
  send_qp_domains.remove(qp, send_qp_domains.find(qp));
  return ibv_destroy_qp(qp);
}

// OFED's event for a receive QP carries only the QPN, which is not enough to acknowledge it later. So it is
// acknowledged here.
int ibv_ofed_get_async_event(ibv_context* context, ibv_ofed_async_event* old) {
  ibv_async_event event{};
  if (ibv_get_async_event(context, &event) != 0) return -1;
  *old = std::bit_cast<ibv_ofed_async_event>(event);
  if (is_qp_event(event.event_type) && event.element.qp->qp_type == IBV_QPT_XRC_RECV) {
    old->element.xrc_qp_num = event.element.qp->qp_num;
    const uint32_t flagged = event.event_type | IBV_XRC_QP_EVENT_FLAG;
    memcpy(&old->event_type, &flagged, sizeof flagged);
    ibv_ack_async_event(&event);
  } else if (XrcSrq* srq = is_srq_event(event.event_type) ? xrc_srqs.find(event.element.srq) : nullptr) {
    old->element.srq = srq;
  }
  return 0;
}

void ibv_ofed_ack_async_event(ibv_ofed_async_event* old) {
  uint32_t flagged = 0;  // not an ibv_event_type, since the flag is outside its range
  memcpy(&flagged, &old->event_type, sizeof flagged);
  if ((flagged & IBV_XRC_QP_EVENT_FLAG) != 0) return;
  auto event = std::bit_cast<ibv_async_event>(*old);
  if (is_srq_event(event.event_type)) event.element.srq = unwrap(old->element.srq);
  ibv_ack_async_event(&event);
}
