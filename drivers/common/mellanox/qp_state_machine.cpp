#include "common/mellanox/qp_state_machine.h"

#include "common/mellanox/log.h"

namespace rdmapmd::mellanox {

Result<> QpStateMachine::advance(const QpModify& change, bool may_block) {
  if ((change.mask & IBV_QP_AV) != 0) return connect(change, may_block);
  if (!is_resolving())
    hw_.modify(change, {});
  else if (change.next.qp_state == IBV_QPS_RTS)
    deferred_.push_back(change);
  else
    return fail(EAGAIN, "the QP's peer has not answered ARP yet: poll, and try again");
  return {};
}

Result<> QpStateMachine::connect(const QpModify& change, bool may_block) {
  RDMAPMD_TRY(adapter_.port->check_path(change.next));
  NeighbourRef neighbour =
      adapter_.services->neighbour_for(wire::Address::of(change.next.ah_attr.grh.dgid), may_block);
  if (const Neighbour::State next_hop = neighbour->state(); next_hop.resolved) {
    hw_.modify(change, next_hop.mac);
    return {};
  }
  deferred_.reserve(2);  // so that deferring the move to RTS cannot fail
  deferred_.push_back(change);
  next_hop_ = std::move(neighbour);
  return {};
}

bool QpStateMachine::resume(bool proceed_if_failed) {
  if (!is_resolving()) return true;
  const Neighbour::State next_hop = next_hop_->state();
  if (!next_hop.resolved && !(next_hop.failed && proceed_if_failed)) return true;
  const std::vector<QpModify> changes = std::move(deferred_);
  cancel_deferred();
  const int error = try_quietly([&] {
    for (const QpModify& change : changes) hw_.modify(change, next_hop.mac);
  });
  if (error == 0) return true;
  kLog(RTE_LOG_ERR, "QP {:#x} cannot connect: {}", hw_.number(), std::strerror(error));
  try_quietly([this] { enter_error(); });
  return false;
}

void QpStateMachine::enter_error() {
  if (!adapter_.error_state.has_failed() && hw_.state() != QpState::error)
    hw_.modify({{.qp_state = IBV_QPS_ERR}}, {});
  cancel_deferred();
}

void QpStateMachine::cancel_deferred() {
  deferred_.clear();
  next_hop_.reset();
}

void QpStateMachine::refresh(ibv_qp_attr& current) {
  if (current.qp_state == IBV_QPS_RESET) return;
  if (adapter_.error_state.has_failed()) {
    current.qp_state = IBV_QPS_ERR;
    return;
  }
  const HwQp::Psns psns = hw_.query();
  if (hw_.state() == QpState::error) cancel_deferred();
  if (is_resolving()) return;
  current.qp_state = to_verbs_state(hw_.state());
  current.sq_draining = hw_.state() == QpState::sq_draining ? 1 : 0;
  if (hw_.type == IBV_QPT_UD) return;
  if (current.qp_state == IBV_QPS_RTS) current.sq_psn = psns.send;
  if (current.qp_state == IBV_QPS_RTS || current.qp_state == IBV_QPS_RTR) current.rq_psn = psns.receive;
}

}  // namespace rdmapmd::mellanox
