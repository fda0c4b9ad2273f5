#include "roce/xrc/handles.h"

#include "roce/failure.h"
#include "roce/group.h"
#include "support/rollback.h"

namespace rdmapmd::roce {

Made<rdmapmd::Qp> TargetQp::open(Group& group, const rdmapmd_qp_init& init, std::optional<uint32_t> number) {
  const auto& xrcd = *static_cast<Xrcd*>(init.xrcd);
  const Result<uint32_t> held =
      number ? xrcd.table.open_target(xrcd.domain.id, *number).map([&] { return *number; })
             : xrcd.table.add_target(xrcd.domain.id);
  RDMAPMD_TRY(held);
  Rollback hold([&] { xrcd.table.release(xrcd.table.entry(*held)); });
  auto handle = std::make_unique<TargetQp>(group, init, *held);
  hold.cancel();
  return handle;
}

TargetQp::TargetQp(Group& owner, const rdmapmd_qp_init& init, uint32_t qp_number)
    : rdmapmd::TargetQp(owner, init, qp_number),
      group_(owner),
      table_(static_cast<Xrcd*>(init.xrcd)->table),
      target_(table_.entry(qp_number)),
      seen_events_(target_.events) {
  owner.xrc_targets().watch(*this);
}

Result<> TargetQp::modify(const ibv_qp_attr& next, int /*mask*/) {
  if (next.qp_state == IBV_QPS_RTR) RDMAPMD_TRY(group_.context().medium().peer_of(next, number));
  table_.modify(target_, next);
  return {};
}

Result<> TargetQp::refresh(ibv_qp_attr& current) {
  current = XrcTable::read(target_).attributes;
  if (current.qp_state == IBV_QPS_RTR || current.qp_state == IBV_QPS_RTS)
    current.rq_psn = target_.sequence.load().expected;
  return {};
}

void TargetQp::collect_events() {
  const uint64_t current = target_.events;
  const uint64_t before = std::exchange(seen_events_, current);
  const uint64_t fresh = current >> 32 == before >> 32 ? current & ~before : current;
  if ((fresh & XrcTable::Target::kFailed) != 0) set_error([this] { return describe(target_.failure); });
  for (const ibv_event_type event :
       {IBV_EVENT_COMM_EST, IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR, IBV_EVENT_QP_FATAL})
    if ((fresh >> event & 1) != 0) events.raise(event);
}

}  // namespace rdmapmd::roce
