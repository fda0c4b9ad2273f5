#include "common/mellanox/qp_states.h"

#include "common/mellanox/base/log.h"

namespace rdmapmd::mellanox {

Result<> QpStates::advance(const Step& step, bool patient) {
  if ((step.mask & IBV_QP_AV) != 0) return connect(step, patient);
  if (!waits())
    card_.take(step, {});
  else if (step.next.qp_state == IBV_QPS_RTS)
    put_off_.push_back(step);
  else
    return fail(EAGAIN, "the QP's peer has not answered ARP yet: poll, and try again");
  return {};
}

Result<> QpStates::connect(const Step& step, bool patient) {
  RDMAPMD_TRY(adapter_.port->check_path(step.next));
  NeighbourRef neighbour =
      adapter_.services->neighbour_for(wire::Address::of(step.next.ah_attr.grh.dgid), patient);
  if (const Neighbour::State next_hop = neighbour->state(); next_hop.resolved) {
    card_.take(step, next_hop.mac);
    return {};
  }
  put_off_.reserve(2);  // so that the step to RTS cannot fail
  put_off_.push_back(step);
  next_hop_ = std::move(neighbour);
  return {};
}

bool QpStates::resume(bool gives_up) {
  if (!waits()) return true;
  const Neighbour::State next_hop = next_hop_->state();
  if (!next_hop.resolved && !(next_hop.failed && gives_up)) return true;
  const std::vector<Step> steps = std::move(put_off_);
  stop_waiting();
  const int error = try_quietly([&] {
    for (const Step& step : steps) card_.take(step, next_hop.mac);
  });
  if (error == 0) return true;
  kLog(RTE_LOG_ERR, "QP {:#x} cannot connect: {}", card_.ties.number, std::strerror(error));
  try_quietly([this] { enter_error(); });
  return false;
}

void QpStates::enter_error() {
  if (!adapter_.hca.commands.has_given_up() && card_.state() != QpState::error)
    card_.take({{.qp_state = IBV_QPS_ERR}}, {});
  stop_waiting();
}

void QpStates::stop_waiting() {
  put_off_.clear();
  next_hop_.reset();
}

void QpStates::refresh(ibv_qp_attr& current) {
  if (current.qp_state == IBV_QPS_RESET) return;
  if (adapter_.hca.commands.has_given_up()) {
    current.qp_state = IBV_QPS_ERR;
    return;
  }
  const QueuePair::Psns psns = card_.query();
  if (card_.state() == QpState::error) stop_waiting();
  if (waits()) return;
  current.qp_state = verbs_state_of(card_.state());
  current.sq_draining = card_.state() == QpState::draining ? 1 : 0;
  if (card_.ties.type == IBV_QPT_UD) return;
  if (current.qp_state == IBV_QPS_RTS) current.sq_psn = psns.send;
  if (current.qp_state == IBV_QPS_RTS || current.qp_state == IBV_QPS_RTR) current.rq_psn = psns.receive;
}

}  // namespace rdmapmd::mellanox
