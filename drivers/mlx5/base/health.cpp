#include "mlx5/base/health.h"

#include <utility>

#include "common/mellanox/log.h"

namespace rdmapmd::mlx5 {
namespace {

// The words of struct mlx5_init_seg that report the firmware's health.
constexpr pci::Register32 kNicInterface{0x14}, kSeverity{0x238}, kSyndromes{0x23c}, kHealthCounter{0x1010};
constexpr uint32_t kFirmwareError = 0x01, kHighTemperature = 0x10;
// The health counter is read at this interval, and this many unchanged readings in a row fail the device.
// Both values are Linux's.
constexpr std::chrono::seconds kCountInterval(2);
constexpr uint32_t kMaxMisses = 3;

const char* meaning_of_syndrome(uint32_t syndrome) {
  switch (syndrome) {
    case kFirmwareError: return "an internal error";
    case 0x07: return "a processor that does not respond";
    case 0x08: return "a fatal hardware error";
    case 0x09: return "a CRC error in its image";
    case 0x0a:
    case 0x0b:
    case 0x12: return "an error in reading its pages";
    case 0x0c:
    case 0x0d:
    case 0x0e: return "an error of an EQ";
    case kHighTemperature: return "a high temperature";
    default: return "an unknown error";
  }
}

}  // namespace

void Health::poll() noexcept {
  constexpr uint32_t kDisabled = 1, kSoftwareReset = 7;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || has_failed()) return;
  const uint32_t word = registers_.read(kNicInterface), state = word >> 8 & 7;
  if (word == UINT32_MAX) return fail_device("it no longer answers on the PCI bus");
  if (state == kDisabled || state == kSoftwareReset)
    return fail_device("it was reset or disabled by another");
  check_syndrome(counter_has_stopped());
  if (misses_ >= kMaxMisses) fail_device("its firmware's health counter has stopped");
}

// An internal error or a high temperature is only logged, unless the health counter has stopped or the
// firmware requests a reset (sensor_fw_synd_rfr). Any other syndrome fails the device.
void Health::check_syndrome(bool has_stopped) {
  const uint32_t word = registers_.read(kSyndromes), syndrome = word >> 16 & 0xff;
  if (syndrome == 0) return;
  std::array<char, 128> cause{};
  std::snprintf(cause.data(), cause.size(), "its firmware reports %s, with the syndromes %#x and %#x",
                meaning_of_syndrome(syndrome), syndrome, word & 0xffff);
  const bool needs_reset = registers_.read(kSeverity) >> 31 != 0;
  if (has_stopped || needs_reset || (syndrome != kFirmwareError && syndrome != kHighTemperature))
    fail_device(cause.data());
  else if (std::exchange(logged_syndrome_, word) != word)
    mellanox::kLog(RTE_LOG_WARNING, "the card goes on, though {}", cause.data());
}

// Whether the counter stood still during the last whole interval.
bool Health::counter_has_stopped() {
  if (const Clock::time_point now = Clock::now(); now >= next_count_) {
    next_count_ = now + kCountInterval;
    const uint32_t counter = registers_.read(kHealthCounter);
    misses_ = std::exchange(counter_, counter) == counter ? misses_ + 1 : 0;
  }
  return misses_ != 0;
}

}  // namespace rdmapmd::mlx5
