#pragma once

#include "rdmadev/log.h"

namespace rdmapmd::cxgb4 {

inline const Log kLog("rdmapmd.cxgb4");

}  // namespace rdmapmd::cxgb4
