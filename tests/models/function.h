// The base class of every PCI device model, and the interface to the machine that hosts it.
#pragma once

#include <fmt/format.h>

#include <array>
#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "models/block.h"
#include "models/ordering.h"
#include "models/profile.h"
#include "support/non_movable.h"

namespace rdmapmd::model {

inline constexpr size_t kPage = 4096;

// The time since the machine started.
using Time = std::chrono::microseconds;

// Thrown when the driver breaks a rule of the hardware. It becomes a complaint, which fails the test.
struct Violation : std::runtime_error {
  template <class... Args>
  explicit Violation(fmt::format_string<Args...> format, Args&&... args)
      : runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// Counts down to an injected fault. Returns true once, after `countdown` calls have returned false.
inline bool is_due(std::optional<unsigned>& countdown) {
  if (!countdown || (*countdown)-- != 0) return false;
  countdown.reset();
  return true;
}

// The machine around a card: its IOMMU, its interrupt controller, its clock and its cable.
class Host {
 public:
  // Translates an IOVA through the IOMMU. The pointer is valid to the end of the page, and is null if the
  // IOMMU does not allow the access.
  virtual uint8_t* translate(uint64_t address, bool writes) = 0;
  virtual void interrupt(unsigned vector, uint64_t address, uint32_t data) = 0;
  virtual void transmit(Bytes frame) = 0;
  // In a test's own process the time is virtual: it is the sum of the drivers' pauses. Under QEMU it is the
  // guest's, so that Linux's sleeps count too.
  [[nodiscard]] virtual Time now() const = 0;
  // Whether the drivers' barriers reach Function::on_write_barrier() and on_read_barrier().
  [[nodiscard]] virtual bool reports_barriers() const { return false; }
  // Reports a driver's mistake.
  virtual void complain(const std::string& what) = 0;
  // Adds a command or a WQE to the trace, which the lab compares between our driver and Linux's.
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
    std::array<uint64_t, 2> bar_sizes;  // of BARs 0 and 2, or 0 for none
    uint32_t msix_table;                // the table's offset in BAR 0
    unsigned vectors;
    Bytes vpd{};                       // Vital Product Data; if empty, there is no VPD capability
    bool allows_wide_reads = false;    // whether a 64-bit MMIO read is legal
    bool allows_narrow_reads = false;  // and one of 8 or 16 bits
    bool has_flr = false;              // function level reset
    bool has_vsc = false;  // Mellanox's vendor-specific capability, with its semaphore and no address space
  };

  static constexpr unsigned kExpressCapability = 0x60, kMsixCapability = 0x9c, kVendorCapability = 0xb0,
                            kVpdCapability = 0xd0;

  Function(Host& machine, const Identity& description);
  virtual ~Function() = default;

  // Config space and MMIO accesses. Values are little-endian, as the CPU sees them.
  [[nodiscard]] uint32_t read_config(unsigned offset, unsigned size);
  void write_config(unsigned offset, unsigned size, uint32_t value);
  uint64_t read(uint64_t address, unsigned size);
  void write(uint64_t address, unsigned size, uint64_t value);

  // Does a bounded amount of pending work. Returns true if more remains.
  virtual bool step() = 0;
  // Takes a frame from the cable.
  virtual void receive(Bytes frame) = 0;
  // Whether the device may still access this IOVA range on its own, as it does ICM or a live queue.
  [[nodiscard]] virtual bool holds(uint64_t address, size_t size) const = 0;

  // Whether the driver has taken back all its memory and released the device.
  [[nodiscard]] virtual bool is_shut_down() const = 0;

  // Applies an FLR to everything but config space. Linux restores config space, so this is all that a driver
  // sees of a reset by vfio-pci. It does nothing to a function without FLR.
  virtual void reset_function() {}
  // Set if the last driver closed the device without shutting it down. The FLR on close would otherwise hide
  // that mistake.
  bool was_abandoned = false;

  // Fault injection. The command that follows this many others fails, or never completes.
  std::optional<unsigned> fail_after, hang_after;
  bool crashed = false, hung = false;
  bool should_hang() { return hung = hung || is_due(hang_after); }
  // If set, this may corrupt any DMA write except a command's output.
  std::function<void(Bytes&)> garble;
  virtual void break_srq(uint32_t number) = 0;
  virtual void set_link(bool up) = 0;

  // MMIO counters, with which tests check the cost of the data path.
  uint64_t register_reads = 0, doorbells = 0;

  // The services for the parts of a model. A DMA that bus mastering or the IOMMU forbids throws Violation.
  uint8_t* locate(uint64_t address, bool writes);
  Block dma_read(uint64_t address, size_t size);
  void dma_write(uint64_t address, std::span<const uint8_t> bytes);
  // Writes a CQE or an EQE, whose last byte holds the ownership bit. The driver may not see the other bytes
  // before its next read barrier.
  void dma_write_entry(uint64_t address, std::span<const uint8_t> bytes);
  void dma_write_intact(uint64_t address, std::span<const uint8_t> bytes);
  void signal(unsigned vector);
  [[nodiscard]] bool is_bus_master() const;
  [[nodiscard]] Time now() const { return host.now(); }

  // The order of the driver's stores. The checks throw Violation, in which `what` names the memory.
  // A model watches a ring or a doorbell record from its creation, and forgets it when it is destroyed.
  void watch(Extent extent);
  void forget(Extent extent) { stores_.forget(extent); }
  // For a doorbell: checks that a barrier has followed the last store to this watched memory.
  void require_published(Extent extent, std::string_view what);
  // Checks that a barrier lies between the last stores to `contents` and to `flag`, which makes the contents
  // valid. The flag is an ownership bit or a counter, which changes each time.
  void require_ordered(Extent contents, Extent flag, std::string_view what);
  // Checks that the memory still holds what the card read ahead, for instance at the doorbell. This needs no
  // watch.
  void require_unchanged(uint64_t address, const Block& read_ahead, std::string_view what);
  void on_write_barrier() { stores_.on_barrier(); }
  void on_read_barrier() { loads_.on_barrier(); }

  Host& host;
  const Identity identity;

 protected:
  // MMIO outside the MSI-X table. Both throw Violation for an access that the card does not allow.
  virtual uint32_t read_register(unsigned bar, size_t offset) = 0;
  virtual void write_register(unsigned bar, size_t offset, unsigned size, uint64_t value) = 0;
  // Resets config space. The next two reads of it return all ones, as they do while a device resets. It
  // may not be read at all for the time `untouched`.
  void clear_config(Time untouched = {});

 private:
  struct Vector {
    std::array<uint32_t, 4> words{0, 0, 0, 1};  // address low, address high, data, vector control
    bool pending = false;
  };

  void define(unsigned offset, unsigned size, uint64_t value, uint64_t writable = 0);
  [[nodiscard]] uint64_t config(unsigned offset, unsigned size) const;
  [[nodiscard]] std::pair<unsigned, size_t> decode(uint64_t address) const;
  uint32_t* msix_table_word(unsigned bar, size_t offset);
  void deliver_interrupts();
  void read_vpd();

  std::array<uint8_t, 256> config_{}, writable_{};
  std::vector<Vector> vectors_;
  unsigned reads_until_ready_ = 0;
  Time readable_at_{};
  StoreOrder stores_;
  LoadOrder loads_;
};

}  // namespace rdmapmd::model
