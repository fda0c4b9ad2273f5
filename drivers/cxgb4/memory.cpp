#include "cxgb4/memory.h"

#include "cxgb4/base/tpt.h"

namespace rdmapmd::cxgb4 {

namespace {

class Mr final : public rdmapmd::Mr {
 public:
  Mr(Adapter& adapter, const Registration& first)
      : rdmapmd::Mr(first), stag_(adapter.hca, adapter.control, first, Pd::number_of(first.pd)) {
    lkey = rkey = stag_.value();
  }

  Result<> change(const Registration& next) override {
    return attempt([&] { stag_.change(next, Pd::number_of(next.pd)); });
  }
  Result<> revoke() override { return {}; }

 private:
  Stag stag_;
};

}  // namespace

Made<rdmapmd::Mr> Pd::register_memory(const Registration& registration) {
  return std::make_unique<Mr>(adapter_, registration);
}

}  // namespace rdmapmd::cxgb4
