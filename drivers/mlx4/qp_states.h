#pragma once

#include "mlx4/base/queue_pair.h"
#include "mlx4/device.h"
#include "mlx4/qp_context.h"

namespace rdmapmd::mlx4 {

// Takes a QP from state to state. The card needs the next hop's MAC address for RTR. Until that is found, the
// steps from RTR on are put off.
class QpStates {
 public:
  // Numbers change from QP to QP, so that a late packet finds no heir.
  static uint32_t number_for(Adapter& adapter, const Number& index);

  QpStates(Adapter& adapter, QueuePair& card, ibv_qp_type type)
      : adapter_(adapter), card_(card), type_(type) {}

  [[nodiscard]] bool waits() const { return next_hop_ != nullptr; }

  // To any state but RESET and ERR. A new search for a neighbour is given a moment, if `patient`.
  Result<> advance(const Step& step, bool patient);
  // Takes the steps if the search has ended. A silent peer is waited for unless `gives_up`. False if they
  // failed.
  bool resume(bool gives_up);
  void enter_error();
  void stop_waiting();
  void refresh(ibv_qp_attr& current);

 private:
  Result<> connect(const Step& step, bool patient);
  void take(const Step& step, const wire::Mac& next_hop = {});

  Adapter& adapter_;
  QueuePair& card_;
  const ibv_qp_type type_;
  NeighbourRef next_hop_;
  std::vector<Step> put_off_;
};

}  // namespace rdmapmd::mlx4
