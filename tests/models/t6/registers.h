#pragma once

#include <map>

#include "models/t6/options.h"

namespace rdmapmd::model::t6 {

// The registers that hold settings, with the flash and the table of MTUs behind them. Any other keeps what is
// written to it.
class Registers {
 public:
  static constexpr size_t kControl = 0x1008, kPageSize = 0x100c, kBufferSizes = 0x1044;

  explicit Registers(const Options& options);

  [[nodiscard]] uint32_t read(size_t offset) const;
  void write(size_t offset, uint32_t value);
  // A counter of the port, which takes two registers.
  void count(size_t offset, uint32_t amount);

  [[nodiscard]] uint32_t status_slots() const { return (read(kControl) >> 17 & 1) + 1; }
  [[nodiscard]] uint32_t packet_shift() const { return read(kControl) >> 10 & 7; }

  std::array<uint16_t, 16> mtus{88,   256,  512,  576,  808,  1024, 1280, 1488,
                                1500, 2002, 2048, 4096, 4352, 8192, 9000, 9600};

 private:
  void run_flash(uint32_t operation);

  std::map<size_t, uint32_t> values_;
  std::optional<uint32_t> flash_at_;  // none while it gives its id
};

// The card's vital product data.
Bytes product_data(const Options& options);

}  // namespace rdmapmd::model::t6
