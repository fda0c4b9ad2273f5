#pragma once

#include "mlx5/base/eq.h"

namespace rdmapmd::mlx5 {

// The EQ for asynchronous events. It also gets the firmware's requests for pages, so it is read not only at
// each poll but also while a command waits for its completion.
class AsyncEq final : public AsyncEvents {
 public:
  AsyncEq(Hca& hca, const Uar& uar, uint32_t qps);
  ~AsyncEq();

  void poll() override {
    if (eq.has_eqe()) [[unlikely]]
      drain();
  }
  void arm() override;

  Eq eq;
  std::atomic<uint64_t> temperature_warnings = 0;

 private:
  void drain();

  Hca& hca_;
};

}  // namespace rdmapmd::mlx5
