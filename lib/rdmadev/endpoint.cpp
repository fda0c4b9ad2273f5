#include "rdmadev/endpoint.h"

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
}

void Cm::set_qp(Qp* next) {
  if (qp != nullptr) qp->cm = nullptr;
  if (next != nullptr && next->cm != nullptr) next->cm->qp = nullptr;
  qp = next;
  if (qp != nullptr) qp->cm = this;
}

}  // namespace rdmapmd
