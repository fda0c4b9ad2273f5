// From the attributes of verbs to a QP's context.
#pragma once

#include "mlx4/base/entries.h"
#include "mlx4/base/port.h"

namespace rdmapmd::mlx4 {

// One call of modify.
struct Step {
  ibv_qp_attr next;
  int mask;
};

QpState state_for(ibv_qp_state state);
ibv_qp_state verbs_state_of(QpState state);

// Of all the events of a QP but the last WQE.
ibv_event_type verbs_event_of(EventType event);

struct Connection {
  ibv_qp_type type;
  uint32_t number;
  const Port& port;
  uint8_t log_message;
};

// Only what the step gives is filled in.
QpChange change_for(const Connection& qp, const Step& step, const wire::Mac& next_hop);

}  // namespace rdmapmd::mlx4
