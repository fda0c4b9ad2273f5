#include "rdmadev/endpoint.h"

#include "rdmadev/diagnostics.h"
#include "rdmadev/tracepoints/emit.h"

namespace rdmapmd {

Cm::~Cm() {
  set_qp(nullptr);
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDelete): each destructor unlinks its entry
  while (!backlog_list_.empty()) delete &backlog_list_.front().member;
}

void Cm::on_device_removal() {
  raise({.type = RDMA_CM_EVENT_DEVICE_REMOVAL, .cm = this});
  removed_ = true;
}

Result<> Cm::require_device() const {
  if (!removed_) return {};
  return fail(ENODEV, "the endpoint's device was removed: destroy the endpoint");
}

void Cm::raise(const rdmapmd_cm_event& event) {
  if (removed_) return;
  CmEvent& place = events_.at(raised_++);
  place.event = event;
  group.cm_events.push_back(place);
  rdmadev_trace_cm_event(serial, event.type, event.status);
  if (event.status != 0) try_quietly([&] { log_failure(event); });
}

// An application's own REJ, and a reset, can be part of its protocol. So those are not warnings.
void Cm::log_failure(const rdmapmd_cm_event& event) const {
  constexpr int kConsumerDefined = 28;
  const bool is_usual = event.status == kConsumerDefined || event.status == -ECONNRESET;
  const char* cause = event.status == -ETIMEDOUT || event.status == -EHOSTUNREACH ? "the peer does not answer"
                      : event.status < 0                     ? std::strerror(-event.status)
                      : event.type == RDMA_CM_EVENT_REJECTED ? rdmapmd_reject_reason_str(event.status)
                                                             : "the peer refuses the SIDR request";
  kCmLog(is_usual ? RTE_LOG_INFO : RTE_LOG_WARNING, "the connection to {} ends with {}, status {}: {}",
         address_text(addresses().dst_addr), rdmapmd_cm_event_str(event.type), event.status, cause);
}

void Cm::set_qp(Qp* next) {
  if (qp != nullptr) qp->cm = nullptr;
  if (next != nullptr && next->cm != nullptr) next->cm->qp = nullptr;
  qp = next;
  if (qp != nullptr) qp->cm = this;
}

}  // namespace rdmapmd
