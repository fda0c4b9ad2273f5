// The native API, as the facade calls it. The facade is preloaded into every process of a command, so it must
// be cheap to load, and must not bring DPDK into a program that has its own. It therefore links neither
// librdmapmd nor DPDK. When a device is opened, it loads one of two modules, and calls through that module's
// table.
#pragma once

#include <rdmapmd.h>

#include <string_view>

#include "support/result.h"
#include "verbs/export.h"

// clang-format off
#define RDMAPMD_NATIVE_CALLS(X) \
  X(alloc_mw) X(alloc_pd) X(attach_mcast) X(close) X(close_xrcd) X(cm_accept) X(cm_bind) X(cm_connect) \
  X(cm_create) X(cm_destroy) X(cm_disconnect) X(cm_establish) X(cm_listen) X(cm_notify) X(cm_peer_ece) \
  X(cm_qp_attr) X(cm_query) X(cm_reject_with_reason) X(cm_resolve) X(cm_set_context) X(cm_set_ece) \
  X(cm_set_option) X(cm_set_path) X(create_ah) X(create_cq) X(create_group) X(create_qp) X(create_srq) \
  X(dealloc_mw) X(dealloc_pd) X(dereg_mr) X(destroy_ah) X(destroy_cq) X(destroy_group) X(destroy_qp) \
  X(destroy_srq) X(detach_mcast) X(error) X(expect_faults) X(fail_access) X(flush) X(get_srq_num) \
  X(modify_qp) X(modify_srq) X(open) X(open_qp) X(open_xrcd) X(poll_cm_events) X(poll_cq) X(poll_events) \
  X(poll_notifications) X(post_recv) X(post_send) X(post_srq_recv) X(prepare_wait) X(progress) X(qp_num) \
  X(query_device) X(query_gid) X(query_pkey) X(query_port) X(query_qp) X(query_srq) X(quiesce) \
  X(reg_mr_iova) X(req_notify_cq) X(rereg_mr) X(resize_cq) X(revoke_pages) X(set_tap) X(xstats_get) \
  X(comp_channel_fd) X(create_comp_channel) X(destroy_comp_channel) X(reset_comp_channel) \
  X(mask_comp_channel) X(signal_comp_channel) X(wait_comp_channel)
// clang-format on

namespace rdmapmd::verbs {

struct NativeApi {
  // One pointer for each call of rdmapmd.h that the facade makes, named without the prefix.
#define RDMAPMD_POINTER(name) decltype(&rdmapmd_##name) name;  // NOLINT(bugprone-macro-parentheses)
  RDMAPMD_NATIVE_CALLS(RDMAPMD_POINTER)
#undef RDMAPMD_POINTER

  // Returns rte_errno.
  int (*error_code)();
  // Stops the logging of refused calls, and of EAL's progress.
  void (*quieten_log)();
  // Calls rte_eal_init(), unless the program already has. Returns null, or the cause of a failure, whose
  // errno is then error_code(). This is null in the module for shared memory.
  const char* (*start_eal)(int argc, char** argv);
  // Closes DPDK's ports if start_eal() started EAL. This too is null in the module for shared memory.
  void (*close_ports)();
};

// The name under which each module exports its table.
inline constexpr const char* kNativeApiSymbol = "rdmapmd_native_api";

// The table of the loaded module. It is empty until load_native_api() has succeeded.
RDMAPMD_SHARED extern NativeApi api;

// Fills in `api`. The caller keeps other threads from opening a device meanwhile.
Result<> load_native_api(bool needs_eal);

}  // namespace rdmapmd::verbs
