// The QP state machine, and the attributes of each transition. Linux has the same in ib_modify_qp_is_ok.
#pragma once

#include <infiniband/verbs.h>

#include "support/result.h"

namespace rdmapmd {

// Returns the attributes that a QP has after an ibv_modify_qp(), or the reason to refuse that call.
Result<ibv_qp_attr> next_attributes(ibv_qp_type type, const ibv_qp_attr& current, const ibv_qp_attr& given,
                                    int mask, const ibv_device_attr& limits);

// The mask that a QP needs to enter INIT, RTR or RTS from the state before.
int required_attributes(ibv_qp_type type, ibv_qp_state state);

// The attributes that a type of QP accepts and ignores. Each half of an XRC connection takes the masks of RC,
// and ignores the attributes of the other half.
int ignored_attributes(ibv_qp_type type);

}  // namespace rdmapmd
