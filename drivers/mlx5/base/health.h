#pragma once

#include <chrono>

#include "common/mellanox/error_state.h"

namespace rdmapmd::mlx5 {

// Watches the firmware's health buffer and health counter in BAR 0, as Linux's poll_health does. Any thread
// may use it.
class Health : public mellanox::ErrorState {
 public:
  explicit Health(pci::Device& device) : ErrorState(device), registers_(device.bar(0)) {}

  // Fails the device if the firmware has died.
  void poll() noexcept;

 private:
  using Clock = std::chrono::steady_clock;

  void check_syndrome(bool has_stopped);
  bool counter_has_stopped();

  pci::Bar& registers_;
  std::mutex mutex_;
  uint32_t counter_ = 0, logged_syndrome_ = 0, misses_ = 0;
  Clock::time_point next_count_{};
};

}  // namespace rdmapmd::mlx5
