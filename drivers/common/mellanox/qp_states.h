#pragma once

#include "common/mellanox/adapter.h"

namespace rdmapmd::mellanox {

// Takes a QP from state to state. On Ethernet the card needs the next hop's MAC address for RTR. Until that
// is found, the steps from RTR on are put off.
class QpStates {
 public:
  QpStates(Adapter& adapter, QueuePair& card) : adapter_(adapter), card_(card) {}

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

  Adapter& adapter_;
  QueuePair& card_;
  NeighbourRef next_hop_;
  std::vector<Step> put_off_;
};

}  // namespace rdmapmd::mellanox
