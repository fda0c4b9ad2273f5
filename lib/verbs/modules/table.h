#pragma once

#include <rte_errno.h>

#include "verbs/native_api.h"

namespace rdmapmd::verbs {

// Makes a module's table from the native calls that the module is linked with.
constexpr NativeApi make_native_api(decltype(NativeApi::quieten_log) quieten_log,
                                    decltype(NativeApi::start_eal) start_eal,
                                    decltype(NativeApi::close_ports) close_ports = nullptr) {
  const auto error_code = [] { return rte_errno; };
#define RDMAPMD_ADDRESS(name) rdmapmd_##name,
  return {RDMAPMD_NATIVE_CALLS(RDMAPMD_ADDRESS) error_code, quieten_log, start_eal, close_ports};
#undef RDMAPMD_ADDRESS
}

}  // namespace rdmapmd::verbs
