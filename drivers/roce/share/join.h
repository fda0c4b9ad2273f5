#pragma once

#include "rdmadev/driver.h"

namespace rdmapmd::roce {

// Opens the software adapter on the port that another process shares under `name`. It needs no EAL.
Made<rdmapmd::Device> join_port(const std::string& name);

}  // namespace rdmapmd::roce
