/* Emits DPDK tracepoints. Their macros are C, and need ALLOW_EXPERIMENTAL_API, which the data path must not
 * have. So they are behind these functions. */
#ifndef RDMAPMD_TRACEPOINTS_EMIT_H
#define RDMAPMD_TRACEPOINTS_EMIT_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

void rdmadev_trace_call(const char* name, int status);
void rdmadev_trace_error(int error, const char* cause);
void rdmadev_trace_qp_failure(uint32_t qp, uint32_t vendor_err, uint32_t psn, uint32_t key, uint64_t address);
void rdmadev_trace_cm_event(uint32_t endpoint, int type, int status);

#ifdef __cplusplus
}
#endif

#endif
