#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "pci/device.h"

namespace rdmapmd::mellanox {

// Whether an HCA has failed, and why. A command timeout, a fatal error of the firmware or a CQE that matches
// no posted WQE fails it. Any thread may use it.
class ErrorState : NonMovable {
 public:
  explicit ErrorState(pci::Device& device) : device_(device) {}

  // Enters the error state. It stops all DMA, so that memory can be freed, and every later command fails.
  void fail_device(std::string_view cause) noexcept;
  [[nodiscard]] bool has_failed() const { return failed_.load(std::memory_order_acquire); }
  void throw_if_failed() const;

 private:
  pci::Device& device_;
  std::once_flag failing_;
  std::array<char, 128> cause_{};
  std::atomic<bool> failed_ = false;
};

}  // namespace rdmapmd::mellanox
