#include "common/mellanox/error_state.h"

#include "common/mellanox/log.h"
#include "support/result.h"

namespace rdmapmd::mellanox {

void ErrorState::fail_device(std::string_view cause) noexcept {
  std::call_once(failing_, [&] {
    kLog(RTE_LOG_ERR, "the card has failed: {}", cause);
    cause.copy(cause_.data(), cause_.size() - 1);
    if (try_quietly([this] { device_.enable(false); }) != 0) device_.try_reset();
    failed_.store(true, std::memory_order_release);
  });
}

void ErrorState::throw_if_failed() const {
  if (has_failed())
    throw Failure(EIO, "the card has failed ({}): close the device and open it again", cause_.data());
}

}  // namespace rdmapmd::mellanox
