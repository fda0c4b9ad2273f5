#include "mlx4/xrc.h"

namespace rdmapmd::mlx4 {

XrcDomain::XrcDomain(Adapter& adapter)
    : number(adapter.hca.xrc_domains),
      cq(adapter.hca, 1, {adapter.driver_uar(), adapter.async_eq.eqn(), adapter.async_eq.eqn()}) {}

Made<rdmapmd::Xrcd> Xrcd::open(mellanox::Device& device, const XrcdKey& key) {
  auto& adapter = static_cast<Adapter&>(*device.adapter);
  auto& known = adapter.xrc_domains;
  std::erase_if(known, [](const auto& each) { return each.second.expired(); });
  const auto found = key.inode ? known.find(*key.inode) : known.end();
  std::shared_ptr<XrcDomain> domain = found != known.end() ? found->second.lock() : nullptr;
  RDMAPMD_TRY(key.check_open_flags(domain != nullptr));
  if (!domain) domain = std::make_shared<XrcDomain>(adapter);
  if (key.inode) known[*key.inode] = domain;
  return std::make_unique<Xrcd>(device, std::move(domain));
}

XrcTarget::XrcTarget(Adapter& adapter, std::shared_ptr<XrcDomain> domain)
    : adapter_(adapter),
      domain_(std::move(domain)),
      index_(adapter.hca.qps),
      hw_(adapter.mlx4_hca, *adapter.port,
          {.number = adapter.make_qpn(index_) | Cqe::kXrcTargetBit,
           .type = IBV_QPT_XRC_RECV,
           .pd = adapter.hca.driver_pd(),
           .uar = adapter.driver_uar(),
           .send_cq = domain_->cq.number(),
           .recv_cq = domain_->cq.number(),
           .sq = sq_size_for(adapter.hca.caps, 0, kMinSendWqeSize),
           .xrc_domain = static_cast<uint32_t>(domain_->number.start())}),
      state_machine_(adapter, hw_) {}

XrcTarget::~XrcTarget() {
  reset();
  const std::scoped_lock lock(domain_->mutex);
  domain_->targets.erase(number());
}

// The QP goes to ERR first, which flushes the SRQ WQE of a message in progress. A reset alone would lose it.
void XrcTarget::reset() noexcept {
  if (hw_.state() >= QpState::rtr) try_quietly([this] { state_machine_.enter_error(); });
  state_machine_.cancel_deferred();
  hw_.reset();
}

Result<> XrcTarget::modify(const QpModify& change, bool may_block) {
  std::list node{weak_from_this()};  // allocated first, so that a failure changes nothing
  {
    const std::scoped_lock lock(mutex_);
    if (change.next.qp_state == IBV_QPS_RESET)
      reset();
    else if (change.next.qp_state == IBV_QPS_ERR)
      state_machine_.enter_error();
    else
      RDMAPMD_TRY(state_machine_.advance(change, may_block));
    attributes_ = change.next;
    if (!state_machine_.is_resolving() || change.next.qp_state != IBV_QPS_RTR) return {};
  }
  const std::scoped_lock lock(adapter_.unresolved_mutex);
  if (resume()) adapter_.unresolved_targets.splice(adapter_.unresolved_targets.end(), node);
  return {};
}

ibv_qp_attr XrcTarget::query() {
  const std::scoped_lock lock(mutex_);
  state_machine_.refresh(attributes_);
  return attributes_;
}

bool XrcTarget::resume() {
  const std::scoped_lock lock(mutex_);
  state_machine_.resume(false);
  return state_machine_.is_resolving();
}

void XrcTarget::resume_all(Adapter& adapter) {
  const std::scoped_lock lock(adapter.unresolved_mutex);
  std::erase_if(adapter.unresolved_targets, [](const std::weak_ptr<XrcTarget>& each) {
    const auto target = each.lock();
    return !target || !target->resume();
  });
}

Made<rdmapmd::Qp> XrcTargetHandle::open(Group& group, const rdmapmd_qp_init& init,
                                        std::optional<uint32_t> number) {
  const std::shared_ptr<XrcDomain>& domain = static_cast<Xrcd*>(init.xrcd)->domain;
  std::shared_ptr<XrcTarget> target =
      number ? nullptr : std::make_shared<XrcTarget>(group.mlx4_adapter, domain);
  {
    const std::scoped_lock lock(domain->mutex);
    if (target)
      domain->targets[target->number()] = target;
    else if (const auto found = domain->targets.find(*number); found != domain->targets.end())
      target = found->second.lock();
  }
  if (!target) return fail(EINVAL, "the XRC domain has no target QP {:#x}", *number);
  return std::make_unique<XrcTargetHandle>(group, init, std::move(target));
}

XrcTargetHandle::XrcTargetHandle(Group& owner, const rdmapmd_qp_init& init, std::shared_ptr<XrcTarget> target)
    : rdmapmd::TargetQp(owner, init, target->number()),
      target_(std::move(target)),
      subscription_(owner.adapter.async_eq, {EventRouter::Kind::qp, number}, owner.event_queue, *this) {}

Result<> XrcTargetHandle::refresh(ibv_qp_attr& current) {
  current = target_->query();
  return {};
}

void XrcTargetHandle::on_event(HwEvent event) {
  if (event != HwEvent::last_wqe) raise(to_verbs_event(event));
}

}  // namespace rdmapmd::mlx4
