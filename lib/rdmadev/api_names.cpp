// The C API for the names of statuses, events and reject reasons.
#include "rdmapmd.h"
#include "support/names.h"

const char* rdmapmd_wc_status_str(ibv_wc_status status) { return rdmapmd::name_of(status); }

const char* rdmapmd_event_str(ibv_event_type event) { return rdmapmd::name_of(event); }

const char* rdmapmd_cm_event_str(rdma_cm_event_type event) { return rdmapmd::name_of(event); }

// Linux lists the numbers in enum ib_cm_rej_reason.
const char* rdmapmd_reject_reason_str(int reason) {
  // clang-format off
  static constexpr std::array kNames{"unknown", "no QP available", "no EE context available", "no resources",
      "timeout", "unsupported request", "invalid communication ID", "invalid communication instance",
      "invalid service ID: no one listens on the port", "invalid transport type", "stale connection",
      "no such RDC", "invalid GID", "invalid LID", "invalid SL", "invalid traffic class", "invalid hop limit",
      "invalid packet rate", "invalid alternate GID", "invalid alternate LID", "invalid alternate SL",
      "invalid alternate traffic class", "invalid alternate hop limit", "invalid alternate packet rate",
      "port and CM redirection", "port redirection", "invalid path MTU", "insufficient responder resources",
      "rejected by the peer's application", "invalid RNR retry count", "duplicate communication ID",
      "unsupported class version", "invalid flow label", "invalid alternate flow label", "unknown",
      "vendor option not supported"};
  // clang-format on
  return rdmapmd::name_in(kNames, reason);
}
