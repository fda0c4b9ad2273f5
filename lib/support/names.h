// The usual strings for verbs' enums, which programs and their tests match on. The library and the facade
// share them.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <array>

namespace rdmapmd {

template <size_t kCount>
const char* name_in(const std::array<const char*, kCount>& names, int value, const char* other = "unknown") {
  return static_cast<size_t>(value) < kCount ? names[static_cast<size_t>(value)] : other;
}

// clang-format off
inline const char* name_of(ibv_event_type event) {
  static constexpr std::array kNames{"CQ error", "local work queue catastrophic error",
      "invalid request local work queue error", "local access violation work queue error",
      "communication established", "send queue drained", "path migrated", "path migration request error",
      "local catastrophic error", "port active", "port error", "LID change", "P_Key change", "SM change",
      "SRQ catastrophic error", "SRQ limit reached", "last WQE reached", "client reregistration",
      "GID table change", "WQ fatal"};
  return name_in(kNames, event);
}

inline const char* name_of(ibv_wc_status status) {
  static constexpr std::array kNames{"success", "local length error", "local QP operation error",
      "local EE context operation error", "local protection error", "Work Request Flushed Error",
      "memory management operation error", "bad response error", "local access error",
      "remote invalid request error", "remote access error", "remote operation error",
      "transport retry counter exceeded", "RNR retry counter exceeded", "local RDD violation error",
      "remote invalid RD request", "aborted error", "invalid EE context number", "invalid EE context state",
      "fatal error", "response timeout error", "general error", "TM error", "TM software rendezvous"};
  return name_in(kNames, status);
}

inline const char* name_of(rdma_cm_event_type event) {
  static constexpr std::array kNames{
      "RDMA_CM_EVENT_ADDR_RESOLVED", "RDMA_CM_EVENT_ADDR_ERROR", "RDMA_CM_EVENT_ROUTE_RESOLVED",
      "RDMA_CM_EVENT_ROUTE_ERROR", "RDMA_CM_EVENT_CONNECT_REQUEST", "RDMA_CM_EVENT_CONNECT_RESPONSE",
      "RDMA_CM_EVENT_CONNECT_ERROR", "RDMA_CM_EVENT_UNREACHABLE", "RDMA_CM_EVENT_REJECTED",
      "RDMA_CM_EVENT_ESTABLISHED", "RDMA_CM_EVENT_DISCONNECTED", "RDMA_CM_EVENT_DEVICE_REMOVAL",
      "RDMA_CM_EVENT_MULTICAST_JOIN", "RDMA_CM_EVENT_MULTICAST_ERROR", "RDMA_CM_EVENT_ADDR_CHANGE",
      "RDMA_CM_EVENT_TIMEWAIT_EXIT"};
  return name_in(kNames, event, "UNKNOWN EVENT");
}
// clang-format on

}  // namespace rdmapmd
