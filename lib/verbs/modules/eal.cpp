// The facade's module for DPDK ports and cards. It links librdmapmd and DPDK's shared libraries.
#include <rte_eal.h>
#include <rte_lcore.h>
#include <rte_log.h>

#include "rdmadev/close_ports.h"
#include "verbs/modules/table.h"

namespace {

// The levels of DPDK's own libraries are left to a program that has started EAL itself.
void quieten_log() {
  rte_log_set_level_pattern("rdmapmd.rdmadev", RTE_LOG_CRIT);
  if (rte_lcore_count() == 0) rte_log_set_level_pattern("lib.*", RTE_LOG_WARNING);
}

bool started_eal = false;

const char* start_eal(int argc, char** argv) {
  if (rte_lcore_count() != 0) return nullptr;
  started_eal = rte_eal_init(argc, argv) >= 0;
  return started_eal ? nullptr : rte_strerror(rte_errno);
}

void close_own_ports() {
  if (started_eal) rdmapmd::close_ports();
}

}  // namespace

RDMAPMD_EXPORT constinit const auto rdmapmd_native_api =
    rdmapmd::verbs::make_native_api(quieten_log, start_eal, close_own_ports);
