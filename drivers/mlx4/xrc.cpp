#include "mlx4/xrc.h"

namespace rdmapmd::mlx4 {

Domain::Domain(Adapter& adapter)
    : number(adapter.hca.xrc_domains),
      cq(adapter.hca, 1, {adapter.own_uar(), adapter.router.eq(), adapter.router.eq()}) {}

Made<rdmapmd::Xrcd> Xrcd::open(mellanox::Device& device, const DomainKey& key) {
  auto& adapter = static_cast<Adapter&>(*device.adapter);
  auto& known = adapter.xrc_domains;
  std::erase_if(known, [](const auto& each) { return each.second.expired(); });
  const auto found = key.inode ? known.find(*key.inode) : known.end();
  std::shared_ptr<Domain> domain = found != known.end() ? found->second.lock() : nullptr;
  RDMAPMD_TRY(key.admit(domain != nullptr));
  if (!domain) domain = std::make_shared<Domain>(adapter);
  if (key.inode) known[*key.inode] = domain;
  return std::make_unique<Xrcd>(device, std::move(domain));
}

Target::Target(Adapter& adapter, std::shared_ptr<Domain> domain)
    : adapter_(adapter),
      domain_(std::move(domain)),
      index_(adapter.hca.qps),
      card_(adapter.card, *adapter.port,
            {.number = adapter.qp_number_for(index_) | Cqe::kTargetBit,
             .type = IBV_QPT_XRC_RECV,
             .pd = adapter.hca.own_pd(),
             .uar = adapter.own_uar(),
             .send_cq = domain_->cq.number(),
             .receive_cq = domain_->cq.number(),
             .send = send_shape(adapter.hca.can, 0, kLeastRequest),
             .xrc_domain = static_cast<uint32_t>(domain_->number.start())}),
      states_(adapter, card_) {}

Target::~Target() {
  reset();
  const std::scoped_lock lock(domain_->mutex);
  domain_->targets.erase(number());
}

// The error state flushes the receive of a message in progress, which a reset alone would lose.
void Target::reset() noexcept {
  if (card_.state() >= QpState::rtr) try_quietly([this] { states_.enter_error(); });
  states_.stop_waiting();
  card_.reset();
}

Result<> Target::modify(const Step& step, bool patient) {
  std::list place{weak_from_this()};  // while nothing has changed
  {
    const std::scoped_lock lock(mutex_);
    if (step.next.qp_state == IBV_QPS_RESET)
      reset();
    else if (step.next.qp_state == IBV_QPS_ERR)
      states_.enter_error();
    else
      RDMAPMD_TRY(states_.advance(step, patient));
    attributes_ = step.next;
    if (!states_.waits() || step.next.qp_state != IBV_QPS_RTR) return {};
  }
  const std::scoped_lock lock(adapter_.waiting_mutex);
  if (resume()) adapter_.waiting_targets.splice(adapter_.waiting_targets.end(), place);
  return {};
}

ibv_qp_attr Target::query() {
  const std::scoped_lock lock(mutex_);
  states_.refresh(attributes_);
  return attributes_;
}

bool Target::resume() {
  const std::scoped_lock lock(mutex_);
  states_.resume(false);
  return states_.waits();
}

void Target::resume_all(Adapter& adapter) {
  const std::scoped_lock lock(adapter.waiting_mutex);
  std::erase_if(adapter.waiting_targets, [](const std::weak_ptr<Target>& each) {
    const auto target = each.lock();
    return !target || !target->resume();
  });
}

Made<rdmapmd::Qp> TargetQp::open(Group& group, const rdmapmd_qp_init& init, std::optional<uint32_t> number) {
  const std::shared_ptr<Domain>& domain = static_cast<Xrcd*>(init.xrcd)->domain;
  std::shared_ptr<Target> target = number ? nullptr : std::make_shared<Target>(group.own_adapter, domain);
  {
    const std::scoped_lock lock(domain->mutex);
    if (target)
      domain->targets[target->number()] = target;
    else if (const auto found = domain->targets.find(*number); found != domain->targets.end())
      target = found->second.lock();
  }
  if (!target) return fail(EINVAL, "the XRC domain has no target QP {:#x}", *number);
  return std::make_unique<TargetQp>(group, init, std::move(target));
}

TargetQp::TargetQp(Group& owner, const rdmapmd_qp_init& init, std::shared_ptr<Target> target)
    : rdmapmd::TargetQp(owner, init, target->number()),
      target_(std::move(target)),
      subscription_(owner.adapter.router, {EventRouter::Kind::qp, number}, owner.inbox, *this) {}

Result<> TargetQp::refresh(ibv_qp_attr& current) {
  current = target_->query();
  return {};
}

void TargetQp::on_event(EventType event) {
  if (event != EventType::last_wqe) events.raise(verbs_event_of(event));
}

}  // namespace rdmapmd::mlx4
