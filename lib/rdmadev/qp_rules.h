// The QP state machine, and the attributes that go with each step of it.
#pragma once

#include <infiniband/verbs.h>

#include "support/result.h"

namespace rdmapmd {

// What a QP's attributes are after a modify, or why the modify is refused.
Result<ibv_qp_attr> next_attributes(ibv_qp_type type, const ibv_qp_attr& current, const ibv_qp_attr& given,
                                    int mask, const ibv_device_attr& limits);

// What a QP needs to enter INIT, RTR or RTS on its way up.
int required_attributes(ibv_qp_type type, ibv_qp_state state);

// Each half of an XRC connection takes the masks of RC, and ignores what is the other's.
int ignored_attributes(ibv_qp_type type);

}  // namespace rdmapmd
