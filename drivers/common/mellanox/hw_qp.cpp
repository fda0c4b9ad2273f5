#include "common/mellanox/hw_qp.h"

namespace rdmapmd::mellanox {
namespace {

// Indexed by ibv_qp_state.
constexpr std::array kStates{QpState::reset, QpState::init, QpState::rtr,  QpState::rts,
                             QpState::sqd,   QpState::sqe,  QpState::error};

}  // namespace

QpState to_hw_state(ibv_qp_state state) { return kStates.at(state); }

ibv_qp_state to_verbs_state(QpState state) {
  if (state == QpState::sq_draining) return IBV_QPS_SQD;
  return static_cast<ibv_qp_state>(std::ranges::find(kStates, state) - kStates.begin());
}

}  // namespace rdmapmd::mellanox
