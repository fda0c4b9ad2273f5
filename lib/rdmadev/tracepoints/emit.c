#include "emit.h"

#include "definitions.h"

void rdmadev_trace_call(const char* name, int status) { rdmadev_call(name, status); }

void rdmadev_trace_error(int error, const char* cause) { rdmadev_error(error, cause); }

void rdmadev_trace_qp_failure(uint32_t qp, uint32_t vendor_err, uint32_t psn, uint32_t key,
                              uint64_t address) {
  rdmadev_qp_failure(qp, vendor_err, psn, key, address);
}

void rdmadev_trace_cm_event(uint32_t endpoint, int type, int status) {
  rdmadev_cm_event(endpoint, type, status);
}
