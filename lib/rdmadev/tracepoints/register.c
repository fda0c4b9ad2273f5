#include <rte_trace_point_register.h>

#include "definitions.h"

RTE_TRACE_POINT_REGISTER(rdmadev_call, rdmapmd.call)
RTE_TRACE_POINT_REGISTER(rdmadev_error, rdmapmd.error)
RTE_TRACE_POINT_REGISTER(rdmadev_qp_failure, rdmapmd.qp.failure)
RTE_TRACE_POINT_REGISTER(rdmadev_cm_event, rdmapmd.cm.event)
