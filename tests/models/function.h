// What every model of a PCI device is built on, and what it needs of the machine that it sits in.
#pragma once

#include <fmt/format.h>

#include <array>
#include <functional>
#include <optional>
#include <string>

#include "models/block.h"
#include "support/non_movable.h"

namespace rdmapmd::model {

inline constexpr size_t kPage = 4096;

// The driver did what no card would accept.
struct Violation : std::runtime_error {
  template <class... Args>
  explicit Violation(fmt::format_string<Args...> format, Args&&... args)
      : runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// For a fault that is to come after so many chances.
inline bool is_due(std::optional<unsigned>& countdown) {
  if (!countdown || (*countdown)-- != 0) return false;
  countdown.reset();
  return true;
}

class Host {
 public:
  // Through the IOMMU, and good to the end of the page. Null if it is not mapped so.
  virtual uint8_t* translate(uint64_t address, bool writes) = 0;
  virtual void interrupt(unsigned vector, uint64_t address, uint32_t data) = 0;
  virtual void transmit(Bytes frame) = 0;
  virtual void complain(const std::string& what) = 0;
  // What a driver gave the card, for comparison with another's.
  virtual void record(const std::string& /*label*/, std::span<const uint8_t> /*bytes*/) {}

 protected:
  ~Host() = default;
};

// A PCI Express function with 64-bit BARs and MSI-X. One thread at a time uses it.
class Function : NonMovable {
 public:
  struct Identity {
    uint16_t vendor, device;
    uint32_t class_code;
    std::array<uint64_t, 2> bar_sizes;  // of BARs 0 and 2
    uint32_t msix_table;                // its offset in BAR 0
    unsigned vectors;
    Bytes product_data{};  // for a VPD capability
    bool allows_wide_reads = false;
  };

  static constexpr unsigned kExpressCapability = 0x60, kMsixCapability = 0x9c, kVpdCapability = 0xd0;

  Function(Host& machine, const Identity& description);
  virtual ~Function() = default;

  // Values are as a little-endian CPU has them.
  [[nodiscard]] uint32_t read_config(unsigned offset, unsigned size);
  void write_config(unsigned offset, unsigned size, uint32_t value);
  uint64_t read(uint64_t address, unsigned size);
  void write(uint64_t address, unsigned size, uint64_t value);

  // Does a bounded amount of the work that is due. True if there is more.
  virtual bool step() = 0;
  virtual void receive(Bytes frame) = 0;
  // Whether the device would still use memory there without being asked to.
  [[nodiscard]] virtual bool holds(uint64_t address, size_t size) const = 0;

  // It holds no memory, and no one owns it.
  [[nodiscard]] virtual bool is_shut_down() const = 0;

  // Faults. The first two meet a command, after so many others.
  std::optional<unsigned> fail_after, hang_after;
  bool crashed = false, hung = false;
  bool meets_hang() { return hung = hung || is_due(hang_after); }
  // It may change all that the card writes to memory, but for the answers to commands.
  std::function<void(Bytes&)> garble;
  virtual void break_srq(uint32_t number) = 0;
  virtual void set_link(bool up) = 0;

  uint64_t register_reads = 0, doorbells = 0;

  // For the model's own parts. The first four throw Violation.
  uint8_t* locate(uint64_t address, bool writes);
  Block dma_read(uint64_t address, size_t size);
  // The last byte lands last.
  void dma_write(uint64_t address, std::span<const uint8_t> bytes);
  void dma_write_truly(uint64_t address, std::span<const uint8_t> bytes);
  void signal(unsigned vector);
  [[nodiscard]] bool is_bus_master() const;

  Host& host;
  const Identity identity;

 protected:
  // These throw Violation too.
  virtual uint32_t read_register(unsigned bar, size_t offset) = 0;
  virtual void write_register(unsigned bar, size_t offset, unsigned size, uint64_t value) = 0;
  // As a reset does. The device then answers the next few reads of config space with ones.
  void clear_config();

 private:
  struct Vector {
    std::array<uint32_t, 4> words{0, 0, 0, 1};  // address, its high half, data, mask
    bool pending = false;
  };

  void define(unsigned offset, unsigned size, uint64_t value, uint64_t writable = 0);
  [[nodiscard]] uint64_t config(unsigned offset, unsigned size) const;
  [[nodiscard]] std::pair<unsigned, size_t> decode(uint64_t address) const;
  uint32_t* msix_word(unsigned bar, size_t offset);
  void deliver_interrupts();
  void read_product_data();

  std::array<uint8_t, 256> config_{}, writable_{};
  std::vector<Vector> vectors_;
  unsigned silent_reads_ = 0;
};

}  // namespace rdmapmd::model
