#pragma once

#include "roce/srq.h"
#include "support/fabric.h"

namespace rdmapmd::test {

// The base of the fabrics that run the software adapter.
class SoftwareFabric : public Fabric {
 public:
  void break_srq(rdmapmd_srq* handle) override {
    auto& srq = *static_cast<roce::Srq*>(handle);
    static_cast<roce::Group&>(srq.group).context().scheduler.fail(srq.queue);
  }
};

}  // namespace rdmapmd::test
