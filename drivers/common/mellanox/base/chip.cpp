#include "common/mellanox/base/chip.h"

#include <linux/pci_regs.h>

#include "support/result.h"

namespace rdmapmd::mellanox {
namespace {

using namespace std::chrono_literals;

// Reading either of the first two takes it, and gives 0 if it was free.
constexpr pci::Register32 kOwnership{0x8069c}, kResetSemaphore{0xf03fc}, kReset{0xf0010};

}  // namespace

// VFIO gives a card to one process at a time, so an owner that the card remembers is one that was killed.
Chip::Chip(std::unique_ptr<pci::Device> opened, Family family)
    : device(std::move(opened)), has_locks_(family == Family::connectx) {
  device->enable(false);
  reset();
  if (has_locks_) device->bar(0).read(kOwnership);
  device->enable(true);
}

Chip::~Chip() {
  if (has_locks_) device->bar(0).write(kOwnership, 0);
  std::ignore = attempt([this] { device->enable(false); });
}

// A reset clears config space. VFIO puts the BARs back when memory is enabled again.
void Chip::reset() {
  const unsigned express = device->find_capability(PCI_CAP_ID_EXP);
  if (express == 0) throw Failure(ENODEV, "the card does not answer as a PCI Express device");
  std::array<std::pair<unsigned, uint32_t>, 3> saved{
      {{express + PCI_EXP_DEVCTL, 0}, {express + PCI_EXP_LNKCTL, 0}, {PCI_COMMAND, 0}}};
  for (auto& [offset, value] : saved) value = device->read_config(offset, 2);

  pci::Bar& registers = device->bar(0);
  if (has_locks_ && !pci::wait_until(10s, [&] { return registers.read(kResetSemaphore) == 0; }))
    throw Failure(EBUSY, "the card cannot be reset: a tool may be writing its flash");
  registers.write(kReset, 1);
  pci::Bus::current().pause(1s);
  // VFIO answers for the vendor itself, so the class shows when the card is back.
  if (!pci::wait_until(2s, [this] { return device->read_config(PCI_CLASS_REVISION, 4) != UINT32_MAX; }))
    throw Failure(ENODEV, "the card did not come back from its reset");
  for (const auto& [offset, value] : saved) device->write_config(offset, 2, value);
}

}  // namespace rdmapmd::mellanox
