#pragma once

#include "rdmadev/log.h"

namespace rdmapmd::roce {

inline const Log kLog("rdmapmd.roce");

}  // namespace rdmapmd::roce
