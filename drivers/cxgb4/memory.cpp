#include "cxgb4/memory.h"

#include "cxgb4/base/region.h"

namespace rdmapmd::cxgb4 {

namespace {

class Mr final : public rdmapmd::Mr {
 public:
  Mr(Adapter& adapter, const Registration& first)
      : rdmapmd::Mr(first), region_(adapter.hca, adapter.control, first, Pd::number_of(first.pd)) {
    lkey = rkey = region_.key();
  }

  Result<> change(const Registration& next) override {
    return attempt([&] { region_.change(next, Pd::number_of(next.pd)); });
  }
  Result<> revoke() override { return {}; }

 private:
  Region region_;
};

}  // namespace

Made<rdmapmd::Mr> Pd::register_memory(const Registration& registration) {
  return std::make_unique<Mr>(adapter_, registration);
}

}  // namespace rdmapmd::cxgb4
