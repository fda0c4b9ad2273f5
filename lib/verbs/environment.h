// What rdmapmd-run tells the facade, through the environment.
#pragma once

#include <rdmapmd.h>

#include <functional>
#include <thread>

#include "support/result.h"
#include "verbs/export.h"

namespace rdmapmd::verbs {

inline constexpr const char* kDeviceVariable = "RDMAPMD_DEVICE";
inline constexpr const char* kEalVariable = "RDMAPMD_EAL";
inline constexpr const char* kCaptureVariable = "RDMAPMD_PCAP";  // a file with its header written
inline constexpr const char* kVerboseVariable = "RDMAPMD_VERBOSE";

Result<std::pair<rdmapmd_device*, rdmapmd_group*>> open_from_environment();
// Either may be null.
void close_native(rdmapmd_device* device, rdmapmd_group* group);

// It takes none of the application's signals, and neither do the threads that it starts.
RDMAPMD_SHARED std::thread start_deaf_thread(std::function<void()> work);

}  // namespace rdmapmd::verbs
