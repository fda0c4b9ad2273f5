/* The library's DPDK tracepoints. DPDK expands these definitions twice, once to register and once to emit. */
#ifndef RDMAPMD_TRACEPOINTS_DEFINITIONS_H
#define RDMAPMD_TRACEPOINTS_DEFINITIONS_H

#include <rte_trace_point.h>

/* clang-format off */
RTE_TRACE_POINT(rdmadev_call, RTE_TRACE_POINT_ARGS(const char* name, int status),
  rte_trace_point_emit_string(name);
  rte_trace_point_emit_int(status);
)

RTE_TRACE_POINT(rdmadev_error, RTE_TRACE_POINT_ARGS(int error, const char* cause),
  rte_trace_point_emit_int(error);
  rte_trace_point_emit_string(cause);
)

RTE_TRACE_POINT(rdmadev_qp_failure,
  RTE_TRACE_POINT_ARGS(uint32_t qp, uint32_t vendor_err, uint32_t psn, uint32_t key, uint64_t address),
  rte_trace_point_emit_u32(qp);
  rte_trace_point_emit_u32(vendor_err);
  rte_trace_point_emit_u32(psn);
  rte_trace_point_emit_u32(key);
  rte_trace_point_emit_u64(address);
)

RTE_TRACE_POINT(rdmadev_cm_event, RTE_TRACE_POINT_ARGS(uint32_t endpoint, int type, int status),
  rte_trace_point_emit_u32(endpoint);
  rte_trace_point_emit_int(type);
  rte_trace_point_emit_int(status);
)
/* clang-format on */

#endif
