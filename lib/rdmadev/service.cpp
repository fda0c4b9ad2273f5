#include "rdmadev/service.h"

#include <rte_lcore.h>
#include <rte_service_component.h>

#include "support/result.h"

namespace rdmapmd {

// The service lacks RTE_SERVICE_CAP_MT_SAFE, so DPDK runs it on one core at a time.
Service::Service(rdmapmd_group& group, int socket, const char* name, void (*work)(void*), void* context)
    : group_(group), work_(work), context_(context) {
  rte_service_spec spec{.callback = run, .callback_userdata = this, .socket_id = socket};
  const std::string_view text(name);
  if (rte_lcore_count() == 0) throw Failure(ENODEV, "a service needs EAL");
  if (text.empty() || text.size() >= sizeof spec.name)
    throw Failure(EINVAL, "a service's name takes 1 to {} bytes", sizeof spec.name - 1);
  if (rte_service_get_by_name(name, &id_) == 0)
    throw Failure(EEXIST, "there is a service {:?} already", text);
  text.copy(spec.name, text.size());
  if (const int status = rte_service_component_register(&spec, &id_); status != 0)
    throw Failure(-status, "DPDK has its limit of services");
  rte_service_component_runstate_set(id_, 1);
}

Service::~Service() { rte_service_component_unregister(id_); }

bool Service::running() const { return rte_service_runstate_get(id_) == 1; }

int32_t Service::run(void* self) {
  const auto& service = *static_cast<Service*>(self);
  rdmapmd_progress(&service.group_);
  if (service.work_ != nullptr) service.work_(service.context_);
  return 0;
}

}  // namespace rdmapmd
