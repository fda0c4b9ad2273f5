#include "common/mellanox/xrc.h"

namespace rdmapmd::mellanox {

Made<rdmapmd::Xrcd> Xrcd::open(Device& device, const XrcdKey& key) {
  auto& known = device.xrc_domains;
  std::erase_if(known, [](const auto& each) { return each.second.expired(); });
  const auto found = key.inode ? known.find(*key.inode) : known.end();
  std::shared_ptr<XrcDomain> domain = found != known.end() ? found->second.lock() : nullptr;
  RDMAPMD_TRY(key.check_open_flags(domain != nullptr));
  if (!domain) domain = std::make_shared<XrcDomain>(*device.adapter);
  if (key.inode) known[*key.inode] = domain;
  return std::make_unique<Xrcd>(device, std::move(domain));
}

XrcTarget::XrcTarget(Device& device, std::shared_ptr<XrcDomain> domain)
    : device_(device),
      domain_(std::move(domain)),
      hw_(domain_->hw->make_target_qp()),
      state_machine_(*device.adapter, *hw_) {}

XrcTarget::~XrcTarget() {
  reset();
  const std::scoped_lock lock(domain_->mutex);
  domain_->targets.erase(number());
}

// The QP goes to ERR first, which flushes the SRQ WQE of a message in progress. A reset alone would lose it.
void XrcTarget::reset() noexcept {
  if (hw_->state() >= QpState::rtr) try_quietly([this] { state_machine_.enter_error(); });
  state_machine_.cancel_deferred();
  hw_->reset();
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
  const std::scoped_lock lock(device_.unresolved_mutex);
  if (resume()) device_.unresolved_targets.splice(device_.unresolved_targets.end(), node);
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

void XrcTarget::resume_all(Device& device) {
  const std::scoped_lock lock(device.unresolved_mutex);
  std::erase_if(device.unresolved_targets, [](const std::weak_ptr<XrcTarget>& each) {
    const auto target = each.lock();
    return !target || !target->resume();
  });
}

Made<rdmapmd::Qp> XrcTargetHandle::open(Group& group, const rdmapmd_qp_init& init,
                                        std::optional<uint32_t> number) {
  const std::shared_ptr<XrcDomain>& domain = static_cast<Xrcd*>(init.xrcd)->domain;
  std::shared_ptr<XrcTarget> target =
      number ? nullptr : std::make_shared<XrcTarget>(static_cast<Device&>(group.device), domain);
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
      subscription_(owner.async_eq, {EventRouter::Kind::qp, number}, owner.event_queue, *this) {}

Result<> XrcTargetHandle::refresh(ibv_qp_attr& current) {
  current = target_->query();
  return {};
}

void XrcTargetHandle::on_event(HwEvent event) {
  if (event != HwEvent::last_wqe) raise(to_verbs_event(event));
}

}  // namespace rdmapmd::mellanox
