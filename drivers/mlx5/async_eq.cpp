#include "mlx5/async_eq.h"

#include "common/mellanox/log.h"

namespace rdmapmd::mlx5 {

AsyncEq::AsyncEq(Hca& hca, const Uar& uar, uint32_t qps)
    : eq(hca, uar, kAsyncEqesPerQp * qps, 0,
         kAsyncEventMask | bit_of(EqeType::page_request) |
             (hca.caps.temperature_events ? bit_of(EqeType::temperature_warning) : 0)),
      hca_(hca) {
  hca.commands.set_page_request_handler([this] { poll(); });
}

AsyncEq::~AsyncEq() {
  poll();
  hca_.commands.set_page_request_handler(nullptr);
}

void AsyncEq::drain() {
  const std::scoped_lock lock(mutex_);
  eq.drain([this](const Eqe& eqe) {
    if (eqe.type == EqeType::page_request) {
      hca_.pages.on_request(eqe.function(), eqe.pages());
    } else if (eqe.type == EqeType::temperature_warning) {
      ++temperature_warnings;
      kLog(RTE_LOG_ERR, "the card has reached its temperature threshold: check its cooling");
    } else {
      dispatch(event_of(eqe.type), eqe.number());
    }
  });
}

void AsyncEq::arm() {
  const std::scoped_lock lock(mutex_);
  eq.arm();
}

}  // namespace rdmapmd::mlx5
