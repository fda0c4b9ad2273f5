#pragma once

#include "models/function.h"
#include "wire/address.h"

namespace rdmapmd::model::infinihost3 {

struct Options {
  wire::Mac mac;  // from which its GUIDs follow
  // The Ex has memory of its own, and two ports, of which the second has the cable. The Lx has one.
  bool ex = false;
};

}  // namespace rdmapmd::model::infinihost3
