// All that a native driver sees of the machine: config space, registers, the IOMMU and interrupts.
// Control operations throw Failure.
#pragma once

#include <endian.h>

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "pci/barriers.h"
#include "pci/id.h"
#include "support/non_movable.h"

namespace rdmapmd::pci {

// A big-endian register, by its offset in a BAR.
template <class Word>
struct Register {
  size_t offset;
};
using Register32 = Register<uint32_t>;
using Register64 = Register<uint64_t>;

struct LittleRegister {
  size_t offset;
};

class Bar : NonMovable {
 public:
  uint32_t read(Register32 which) {
    const uint32_t value = be32toh(load(which.offset));
    observe_from_device();
    return value;
  }

  void write(Register32 which, uint32_t value) {
    publish_to_device();
    store(which.offset, htobe32(value));
  }

  void write(Register64 which, uint64_t value) {
    publish_to_device();
    const uint64_t word = htobe64(value);
    store(which.offset, {&word, 1});
  }

  uint32_t read(LittleRegister which) { return __builtin_bswap32(read(Register32{which.offset})); }
  void write(LittleRegister which, uint32_t value) {
    write(Register32{which.offset}, __builtin_bswap32(value));
  }

  // The bytes as they are, in ascending order.
  void write_burst(size_t offset, std::span<const uint64_t> words) {
    fence_combined_writes();
    store(offset, words);
    fence_combined_writes();
  }

  [[nodiscard]] virtual size_t size() const = 0;

 protected:
  ~Bar() = default;
  virtual uint32_t load(size_t offset) = 0;
  virtual void store(size_t offset, uint32_t word) = 0;
  virtual void store(size_t offset, std::span<const uint64_t> words) = 0;
};

struct IommuLimits {
  std::vector<std::pair<uint64_t, uint64_t>> ranges;  // of usable addresses, from start to end
  uint32_t mappings;
};

class Device : NonMovable {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual int socket() const = 0;

  // In the CPU's byte order. `size` is 1, 2 or 4.
  virtual uint32_t read_config(unsigned offset, unsigned size) = 0;
  virtual void write_config(unsigned offset, unsigned size, uint32_t value) = 0;
  // The offset of a capability, or 0.
  unsigned find_capability(uint8_t id);
  // The device answers at its BARs, and may or may not start DMA.
  void enable(bool bus_master);
  // Resets the function, if the platform has a way to.
  virtual void try_reset() = 0;

  virtual Bar& bar(unsigned index) = 0;

  virtual IommuLimits iommu_limits() = 0;
  // Whole pages.
  virtual void map(uint64_t address, void* memory, size_t size, bool writable) = 0;
  virtual void unmap(uint64_t address, size_t size) noexcept = 0;

  virtual unsigned interrupt_vectors() = 0;
  // MSI-X vector i signals the eventfd at index i.
  virtual void route_interrupts(std::span<const int> eventfds) = 0;
};

// Where devices come from. By default that is VFIO.
class Bus {
 public:
  static Bus& current();
  // Null restores the default.
  static void use(Bus* bus);

  virtual Identity identify(const std::string& address) = 0;
  virtual std::unique_ptr<Device> open(const std::string& address) = 0;
  // A driver measures its time-outs by the sum of these.
  virtual void pause(std::chrono::microseconds time) = 0;

 protected:
  ~Bus() = default;
};

// Calls `done` until it is true or `limit` is over, and says which.
template <class Done>
bool wait_until(std::chrono::milliseconds limit, Done done) {
  using namespace std::chrono_literals;
  for (auto waited = 0us, pause = 10us; !done();
       waited += pause, pause = std::min<decltype(pause)>(2 * pause, 10ms)) {
    if (waited >= limit) return false;
    Bus::current().pause(pause);
  }
  return true;
}

}  // namespace rdmapmd::pci
