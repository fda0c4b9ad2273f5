#pragma once

#include "common/mellanox/adapter.h"

namespace rdmapmd::mellanox {

// Runs a QP's state transitions. On RoCE, INIT2RTR_QP needs the next hop's MAC address. While ARP is pending,
// that transition and the one to RTS are deferred, though the application sees them succeed.
class QpStateMachine {
 public:
  QpStateMachine(Adapter& adapter, HwQp& hw) : adapter_(adapter), hw_(hw) {}

  [[nodiscard]] bool is_resolving() const { return next_hop_ != nullptr; }

  // Moves to any state but RESET and ERR. With `may_block`, a new ARP lookup waits briefly for its reply.
  Result<> advance(const QpModify& change, bool may_block);
  // Runs the deferred transitions if the next hop is resolved, or with `proceed_if_failed` if ARP has failed.
  // Returns false if a transition failed, which moves the QP to ERR.
  bool resume(bool proceed_if_failed);
  void enter_error();
  void cancel_deferred();
  // Updates the state and the PSNs in `current` from QUERY_QP.
  void refresh(ibv_qp_attr& current);

 private:
  Result<> connect(const QpModify& change, bool may_block);

  Adapter& adapter_;
  HwQp& hw_;
  NeighbourRef next_hop_;
  std::vector<QpModify> deferred_;
};

}  // namespace rdmapmd::mellanox
