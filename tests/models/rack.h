// Models in the test's own process, behind the interface of lib/pci.
#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "models/cards.h"
#include "pci/device.h"

namespace rdmapmd::model {

// A card, with the IOMMU and the interrupts of its slot. Hold the rack's mutex if there are other threads.
class Socket final : Host {
  std::unique_ptr<Function> owned_;

 public:
  explicit Socket(const CardOptions& options) : owned_(make_card(*this, options)), card(*owned_) {}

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
  // The mapping after so many others fails.
  std::optional<unsigned> fail_map_after;
  uint32_t most_mappings = 65535;
  bool is_open = false;

 private:
  uint8_t* translate(uint64_t address, bool writes) override;
  void interrupt(unsigned vector, uint64_t address, uint32_t data) override;
  void transmit(Bytes frame) override { sent.push_back(std::move(frame)); }
  void complain(const std::string& what) override {
    if (!card.garble) complaints.push_back(what);  // a driver that is lied to cannot keep the rules
  }
};

// While it lives it is the bus. Its cards work when they are stepped, and while a driver pauses, which takes
// no time.
class Rack final : pci::Bus {
 public:
  explicit Rack(const std::vector<CardOptions>& cards);
  ~Rack() { use(nullptr); }

  static std::string address_of(size_t socket) { return fmt::format("0000:00:{:02x}.0", socket); }
  void step();
  // True while a model works, so that its instructions and its allocations can be told from the driver's.
  static inline thread_local volatile bool is_in_model = false;

  std::mutex mutex;
  std::deque<Socket> sockets;

 private:
  Socket& free_socket(const std::string& address);
  pci::Identity identify(const std::string& address) override;
  std::unique_ptr<pci::Device> open(const std::string& address) override;
  void pause(std::chrono::microseconds /*time*/) override { step(); }
};

}  // namespace rdmapmd::model
