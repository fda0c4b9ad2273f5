#include "models/rack.h"

#include <linux/pci_regs.h>
#include <sys/eventfd.h>

#include "support/result.h"

namespace rdmapmd::model {
namespace {

constexpr uint64_t base_of(unsigned bar) { return uint64_t{bar + 1} << 32; }
constexpr unsigned kDeviceControl = Function::kExpressCapability + PCI_EXP_DEVCTL;

// What this thread did last, of the things that order a burst of write-combined stores.
enum class LastStep : uint8_t { other, fence, burst };
thread_local LastStep last_step = LastStep::other;

// Locks the rack, and marks this thread as running model code.
class ModelLock {
 public:
  explicit ModelLock(std::mutex& mutex) : mutex_(mutex) {
    Rack::is_in_model = true;
    mutex_.lock();
  }
  ~ModelLock() {
    mutex_.unlock();
    Rack::is_in_model = false;
  }

 private:
  std::mutex& mutex_;
};

// A BAR whose loads and stores go to the model.
class ModelBar final : public pci::Bar {
 public:
  ModelBar(std::mutex& mutex, Function& card, unsigned bar) : mutex_(mutex), card_(card), bar_(bar) {}
  [[nodiscard]] size_t size() const override { return card_.identity.bar_sizes.at(bar_ / 2); }

 private:
  uint32_t load(size_t offset) override {
    const ModelLock lock(mutex_);
    follow(LastStep::other);
    return static_cast<uint32_t>(card_.read(base_of(bar_) + offset, 4));
  }
  void store(size_t offset, uint32_t word) override {
    const ModelLock lock(mutex_);
    follow(LastStep::other);
    card_.write(base_of(bar_) + offset, 4, word);
  }
  void store(size_t offset, std::span<const uint64_t> words) override {
    const ModelLock lock(mutex_);
    follow(words.size() > 1 ? LastStep::burst : LastStep::other);
    for (size_t i = 0; i < words.size(); ++i) card_.write(base_of(bar_) + offset + 8 * i, 8, words[i]);
  }

  void follow(LastStep step) {
    if (!card_.host.reports_barriers()) return;
    const LastStep last = std::exchange(last_step, step);
    if (last == LastStep::burst) card_.host.complain("no fence follows a burst of combined writes");
    if (step == LastStep::burst && last != LastStep::fence)
      card_.host.complain("no fence precedes a burst of combined writes");
  }

  std::mutex& mutex_;
  Function& card_;
  unsigned bar_;
};

// An open card. It gives the driver what a VFIO device does: config space, BARs, DMA mappings and MSI-X.
// Like vfio-pci, it resets a function that has FLR when it is opened and when it is closed.
class ModelDevice final : public pci::Device {
 public:
  ModelDevice(std::mutex& mutex, PciSlot& slot)
      : mutex_(mutex), slot_(slot), card_(slot.card), control_(mutex, card_, 0), doorbells_(mutex, card_, 2) {
    slot.is_open = true;
    try_reset();
    card_.was_abandoned = false;
    first_control_ = shown_control_ = card_.read_config(kDeviceControl, 2);
  }

  ~ModelDevice() override {
    const ModelLock lock(mutex_);
    if (!slot_.mappings.empty()) slot_.complaints.emplace_back("memory is left mapped");
    if (card_.is_bus_master()) slot_.complaints.emplace_back("the card is left free to do DMA");
    card_.was_abandoned = !card_.is_shut_down();
    card_.reset_function();
    if (card_.identity.has_flr) card_.write_config(Function::kMsixCapability + PCI_MSIX_FLAGS, 2, 0);
    slot_.eventfds.clear();
    restore_config();
    slot_.is_open = false;
  }

  [[nodiscard]] int socket() const override { return -1; }

  uint32_t read_config(unsigned offset, unsigned size) override {
    const ModelLock lock(mutex_);
    return offset == kDeviceControl ? shown_control_ : card_.read_config(offset, size);
  }

  void write_config(unsigned offset, unsigned size, uint32_t value) override {
    const ModelLock lock(mutex_);
    // VFIO keeps this bit from the card, and resets the function itself (vfio_exp_config_write).
    if (offset == kDeviceControl && card_.identity.has_flr && (value & PCI_EXP_DEVCTL_BCR_FLR) != 0) {
      card_.reset_function();
      value &= ~uint32_t{PCI_EXP_DEVCTL_BCR_FLR};
    }
    if (offset == PCI_COMMAND && (value & PCI_COMMAND_MEMORY) != 0)
      for (const unsigned bar : {0U, 2U})
        card_.write_config(PCI_BASE_ADDRESS_1 + 4 * bar, 4, static_cast<uint32_t>(base_of(bar) >> 32));
    card_.write_config(offset, size, offset == kDeviceControl ? filter_control(value) : value);
  }

  void reopen() override {
    const ModelLock lock(mutex_);
    card_.reset_function();
    restore_config();
    card_.write_config(PCI_COMMAND, 2, 0);
    shown_control_ = card_.read_config(kDeviceControl, 2);
  }

  void try_reset() override {
    const ModelLock lock(mutex_);
    card_.reset_function();
  }
  pci::Bar& bar(unsigned index) override { return index == 0 ? control_ : doorbells_; }
  pci::IommuLimits iommu_limits() override {
    return {{{0, 0xfee00000}, {0xfef00000, uint64_t{1} << 39}}, slot_.max_mappings};
  }

  void map(uint64_t address, void* memory, size_t size, bool writable) override {
    const ModelLock lock(mutex_);
    if (is_due(slot_.fail_map_after)) throw Failure(ENOMEM, "the IOMMU refuses a mapping");
    const auto next = slot_.mappings.lower_bound(address + size);
    if (next != slot_.mappings.begin() && std::prev(next)->first + std::prev(next)->second.size > address)
      slot_.complaints.push_back(fmt::format("{:#x} is mapped twice", address));
    slot_.mappings[address] = {static_cast<uint8_t*>(memory), size, writable};
  }

  void unmap(uint64_t address, size_t size) noexcept override {
    const ModelLock lock(mutex_);
    if (card_.holds(address, size)) slot_.complaints.emplace_back("memory is unmapped under the card");
    card_.on_read_barrier();
    card_.forget({address, size});
    slot_.mappings.erase(address);
  }

  unsigned interrupt_vectors() override { return card_.identity.vectors; }

  void route_interrupts(std::span<const int> eventfds) override {
    const ModelLock lock(mutex_);
    slot_.eventfds.assign(eventfds.begin(), eventfds.end());
    for (size_t i = 0; i < eventfds.size(); ++i)
      card_.write(
          base_of(0) + card_.identity.msix_table + PCI_MSIX_ENTRY_SIZE * i + PCI_MSIX_ENTRY_VECTOR_CTRL, 4,
          0);
    card_.write_config(Function::kMsixCapability + PCI_MSIX_FLAGS, 2, PCI_MSIX_FLAGS_ENABLE);
  }

 private:
  // VFIO passes on no payload size, and a read request size only if it differs from the one that it shows
  // (vfio_exp_config_write).
  uint32_t filter_control(uint32_t value) {
    const bool resizes = ((std::exchange(shown_control_, value) ^ value) & PCI_EXP_DEVCTL_READRQ) != 0;
    const uint32_t kept = PCI_EXP_DEVCTL_PAYLOAD | (resizes ? 0 : PCI_EXP_DEVCTL_READRQ);
    return (card_.read_config(kDeviceControl, 2) & kept) | (value & ~kept);
  }
  void restore_config() {
    if (slot_.restores_config_on_close) card_.write_config(kDeviceControl, 2, first_control_);
  }

  uint32_t first_control_, shown_control_;
  std::mutex& mutex_;
  PciSlot& slot_;
  Function& card_;
  ModelBar control_, doorbells_;
};

}  // namespace

uint8_t* PciSlot::translate(uint64_t address, bool writes) {
  const auto next = mappings.upper_bound(address);
  if (next == mappings.begin()) return nullptr;
  const auto& [start, mapping] = *std::prev(next);
  return address - start < mapping.size && (mapping.writable || !writes) ? mapping.memory + (address - start)
                                                                         : nullptr;
}

void PciSlot::interrupt(unsigned vector, uint64_t /*address*/, uint32_t /*data*/) {
  eventfd_write(eventfds.at(vector), 1);
}

bool PciSlot::reports_barriers() const {
#ifdef RDMAPMD_BARRIER_HOOKS
  return true;
#else
  return false;
#endif
}

Rack::Rack(const std::vector<CardOptions>& cards) {
  for (const CardOptions& options : cards) slots.emplace_back(options, clock_);
  use(this);
  pci::barrier_hook = on_barrier;
}

Rack::~Rack() {
  pci::barrier_hook = nullptr;
  use(nullptr);
}

void Rack::on_barrier(pci::Barrier barrier) {
  auto& rack = static_cast<Rack&>(current());
  const ModelLock lock(rack.mutex);
  if (barrier == pci::Barrier::fence) last_step = LastStep::fence;
  for (PciSlot& slot : rack.slots) {
    if (barrier == pci::Barrier::observe)
      slot.card.on_read_barrier();
    else
      slot.card.on_write_barrier();
  }
}

void Rack::step(Time elapsed) {
  const ModelLock lock(mutex);
  clock_ += elapsed;
  for (PciSlot& slot : slots) {
    slot.card.step();
    // For ./dev mutants, where a test would otherwise wait a minute for a card that has stopped.
    if (!slot.complaints.empty() && std::getenv("RDMAPMD_STOP_AT_COMPLAINT") != nullptr) {
      fmt::print(stderr, "A model complains: {:?}\n", slot.complaints.front());
      std::_Exit(EXIT_FAILURE);
    }
  }
}

PciSlot& Rack::free_slot(const std::string& address) {
  for (size_t i = 0; i < slots.size(); ++i)
    if (address == address_of(i) && !slots[i].is_open) return slots[i];
  throw Failure(ENODEV, "there is no free card at {:?}", address);
}

pci::Identity Rack::identify(const std::string& address) {
  const Function::Identity& ids = free_slot(address).card.identity;
  return {address, ids.vendor, ids.device};
}

std::unique_ptr<pci::Device> Rack::open(const std::string& address) {
  return std::make_unique<ModelDevice>(mutex, free_slot(address));
}

}  // namespace rdmapmd::model
