#include "mlx4/qp_states.h"

#include "mlx4/base/log.h"

namespace rdmapmd::mlx4 {

uint32_t QpStates::number_for(Adapter& adapter, const Number& index) {
  return static_cast<uint32_t>((adapter.qp_generation++ * adapter.hca.layout.qps.entries | index.start()) %
                               Cqe::kTargetBit);
}

Result<> QpStates::advance(const Step& step, bool patient) {
  if ((step.mask & IBV_QP_AV) != 0) return connect(step, patient);
  if (!waits())
    take(step);
  else if (step.next.qp_state == IBV_QPS_RTS)
    put_off_.push_back(step);
  else
    return fail(EAGAIN, "the QP's peer has not answered ARP yet: poll, and try again");
  return {};
}

Result<> QpStates::connect(const Step& step, bool patient) {
  const Port& port = adapter_.port;
  const auto peer = wire::Address::of(step.next.ah_attr.grh.dgid);
  RDMAPMD_TRY(check_path_mtu(step.next.path_mtu, port.path_mtu));
  RDMAPMD_TRY(port.settings.check(step.next.ah_attr));
  if (peer.is_multicast()) return fail(EINVAL, "only a UD QP can send to a multicast address");
  NeighbourRef neighbour = adapter_.services.neighbour_for(peer, patient);
  if (const Neighbour::State next_hop = neighbour->state(); next_hop.found) {
    take(step, next_hop.mac);
    return {};
  }
  put_off_.push_back(step);
  next_hop_ = std::move(neighbour);
  return {};
}

void QpStates::take(const Step& step, const wire::Mac& next_hop) {
  const Connection self{type_, card_.number, adapter_.port, adapter_.hca.can.log_message};
  card_.move(state_for(step.next.qp_state), change_for(self, step, next_hop),
             step.next.en_sqd_async_notify != 0);
}

bool QpStates::resume(bool gives_up) {
  if (!waits()) return true;
  const Neighbour::State next_hop = next_hop_->state();
  if (!next_hop.found && !(next_hop.given_up && gives_up)) return true;
  const std::vector<Step> steps = std::move(put_off_);
  stop_waiting();
  const Result<> taken = attempt([&] {
    for (const Step& step : steps) take(step, next_hop.mac);
  });
  if (taken) return true;
  kLog(RTE_LOG_ERR, "QP {:#x} cannot connect: {}", card_.number, taken.error().message);
  std::ignore = attempt([this] { enter_error(); });
  return false;
}

void QpStates::enter_error() {
  if (!adapter_.hca.commands.has_given_up() && card_.state() != QpState::error)
    take({{.qp_state = IBV_QPS_ERR}});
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
  const QpContext context = card_.query();
  if (card_.state() == QpState::error) stop_waiting();
  if (waits()) return;
  current.qp_state = verbs_state_of(card_.state());
  current.sq_draining = card_.state() == QpState::draining ? 1 : 0;
  if (type_ == IBV_QPT_UD) return;
  if (current.qp_state == IBV_QPS_RTS) current.sq_psn = context.send_psn & Cqe::kNumberBits;
  if (current.qp_state == IBV_QPS_RTS || current.qp_state == IBV_QPS_RTR)
    current.rq_psn = context.rnr_timer_and_psn & Cqe::kNumberBits;
}

}  // namespace rdmapmd::mlx4
