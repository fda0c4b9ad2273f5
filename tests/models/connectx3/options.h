#pragma once

#include "models/function.h"
#include "wire/address.h"

namespace rdmapmd::model::connectx3 {

struct Options {
  wire::Mac mac;  // of the port with the cable
  // The Pro speaks RoCE v2, and has the later firmware's way to count EQs.
  bool pro = true;
  // The last has the cable.
  unsigned ports = 1;
  // Its ports can run InfiniBand too, and prefer to.
  bool infiniband = false;
};

}  // namespace rdmapmd::model::connectx3
