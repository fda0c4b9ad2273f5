// The facade's module for shared memory and UDP. It has the same objects as librdmapmd, but only those
// drivers, and this file in place of DPDK's libraries. The linker discards the code that nothing here
// reaches.
#include <rte_lcore.h>
#include <rte_log.h>
#include <rte_mempool.h>
#include <rte_service_component.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "rdmadev/telemetry.h"
#include "rdmadev/tracepoints/emit.h"
#include "roce/device.h"
#include "verbs/modules/table.h"

namespace {

// There are two log types: one for the causes of refused calls, and one for the rest.
enum LogType : uint8_t { refused_calls, other };
bool logs_refused_calls = true;

}  // namespace

RDMAPMD_EXPORT constinit const auto rdmapmd_native_api =
    rdmapmd::verbs::make_native_api([] { logs_refused_calls = false; }, nullptr);

std::span<const rdmapmd::Driver> rdmapmd::drivers() {
  static constexpr std::array kDrivers{Driver{"shm", roce::open_on_shared_memory},
                                       Driver{"udp", roce::open_on_udp}};
  return kDrivers;
}

// Telemetry and tracepoints are served by EAL.
void rdmadev_trace_call(const char* /*name*/, int /*status*/) {}
void rdmadev_trace_error(int /*error*/, const char* /*cause*/) {}
void rdmadev_trace_qp_failure(uint32_t /*qp*/, uint32_t /*vendor_err*/, uint32_t /*psn*/, uint32_t /*key*/,
                              uint64_t /*address*/) {}
void rdmadev_trace_cm_event(uint32_t /*endpoint*/, int /*type*/, int /*status*/) {}
void rdmapmd::telemetry::add(Device& /*device*/, std::string_view /*devargs*/) {}
void rdmapmd::telemetry::remove(const Device& /*device*/) {}

RTE_DEFINE_PER_LCORE(int, _rte_errno);

int rte_log_register_type_and_pick_level(const char* name, uint32_t /*level*/) {
  return std::string_view(name) == "rdmapmd.rdmadev" ? refused_calls : other;
}

bool rte_log_can_log(uint32_t type, uint32_t level) {
  return level <= RTE_LOG_NOTICE && (type != refused_calls || logs_refused_calls);
}

int rte_log(uint32_t /*level*/, uint32_t /*type*/, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int length = std::vfprintf(stderr, format, arguments);
  va_end(arguments);
  return length;
}

// The rest serves mempool-fed SRQs and DPDK services. The facade creates neither, but destructors refer to
// them.
RTE_DEFINE_PER_LCORE(unsigned, _lcore_id) = LCORE_ID_ANY;
struct rte_mempool_ops_table rte_mempool_ops_table;
void __rte_panic(const char* /*function*/, const char* /*format*/, ...) { std::abort(); }
int32_t rte_service_component_unregister(uint32_t /*id*/) { std::abort(); }
int32_t rte_service_runstate_get(uint32_t /*id*/) { std::abort(); }
