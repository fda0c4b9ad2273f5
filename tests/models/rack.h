// Runs card models inside the test's process, behind the interface of lib/pci.
#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "models/cards.h"
#include "pci/device.h"

namespace rdmapmd::model {

// One PCI slot of the rack: a card, its IOMMU mappings and its MSI-X eventfds. A test with several threads
// holds the rack's mutex while it uses one.
class PciSlot final : Host {
  const Time& clock_;
  std::unique_ptr<Function> owned_;

 public:
  PciSlot(const CardOptions& options, const Time& clock)
      : clock_(clock), owned_(make_card(*this, options)), card(*owned_) {}

  struct Mapping {
    uint8_t* memory;
    size_t size;
    bool writable;
  };

  Function& card;
  std::map<uint64_t, Mapping> mappings;
  std::vector<int> eventfds;
  std::deque<Bytes> sent;
  std::vector<std::string> complaints;
  // Fault injection: the DMA mapping that follows this many others fails.
  std::optional<unsigned> fail_map_after;
  uint32_t max_mappings = 65535;
  bool restores_config_on_close = true;
  bool is_open = false;

 private:
  uint8_t* translate(uint64_t address, bool writes) override;
  void interrupt(unsigned vector, uint64_t address, uint32_t data) override;
  void transmit(Bytes frame) override { sent.push_back(std::move(frame)); }
  [[nodiscard]] Time now() const override { return clock_; }
  [[nodiscard]] bool reports_barriers() const override;
  void complain(const std::string& what) override {
    if (!card.garble) complaints.push_back(what);  // corrupt data excuses the driver's mistakes
  }
};

// A set of modelled cards, which replaces VFIO as the process's PCI bus while it exists. The cards run only
// in step(). A driver's pause advances their clock and calls step(), and does not sleep.
class Rack final : pci::Bus {
 public:
  explicit Rack(const std::vector<CardOptions>& cards);
  ~Rack();

  static std::string address_of(size_t slot) { return fmt::format("0000:00:{:02x}.0", slot); }
  void step(Time elapsed = {});
  // True while model code runs, so that benchmarks and allocation tests count only the driver's work.
  static inline thread_local volatile bool is_in_model = false;

  std::mutex mutex;
  std::deque<PciSlot> slots;

 private:
  PciSlot& free_slot(const std::string& address);
  pci::Identity identify(const std::string& address) override;
  std::unique_ptr<pci::Device> open(const std::string& address) override;
  void pause(std::chrono::microseconds time) override { step(time); }
  static void on_barrier(pci::Barrier barrier);

  Time clock_{};
};

}  // namespace rdmapmd::model
