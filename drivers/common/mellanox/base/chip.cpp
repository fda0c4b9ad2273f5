#include "common/mellanox/base/chip.h"

#include <linux/pci_regs.h>

#include "support/result.h"

namespace rdmapmd::mellanox {
namespace {

using namespace std::chrono_literals;

// kOwnership and kResetSemaphore are hardware semaphores: a read takes one, and returns 0 if it was free.
constexpr pci::Register32 kOwnership{0x8069c}, kResetSemaphore{0xf03fc}, kReset{0xf0010};

}  // namespace

// Linux refuses a card that has an owner (mlx4_get_ownership). Here it is reset first: VFIO gives a card to
// one process at a time, so an earlier owner can only be a process that was killed.
Chip::Chip(std::unique_ptr<pci::Device> opened, Family family)
    : device(std::move(opened)), has_semaphores_(family == Family::connectx) {
  device->enable(false);
  reset();
  if (has_semaphores_) device->bar(0).read(kOwnership);
  device->enable(true);
}

Chip::~Chip() {
  if (has_semaphores_) device->bar(0).write(kOwnership, 0);
  std::ignore = attempt([this] { device->enable(false); });
}

// A software reset, as in mlx4_reset and mthca_reset. It clears config space. VFIO restores the BARs when
// memory access is enabled again, and the rest is restored here.
void Chip::reset() {
  const unsigned pcie_cap = device->find_capability(PCI_CAP_ID_EXP);
  if (pcie_cap == 0) throw Failure(ENODEV, "the card does not answer as a PCI Express device");
  std::array<std::pair<unsigned, uint32_t>, 3> saved{
      {{pcie_cap + PCI_EXP_DEVCTL, 0}, {pcie_cap + PCI_EXP_LNKCTL, 0}, {PCI_COMMAND, 0}}};
  for (auto& [offset, value] : saved) value = device->read_config(offset, 2);

  pci::Bar& registers = device->bar(0);
  if (has_semaphores_ && !pci::wait_until(10s, [&] { return registers.read(kResetSemaphore) == 0; }))
    throw Failure(EBUSY, "the card cannot be reset: a tool may be writing its flash");
  registers.write(kReset, 1);
  pci::Bus::current().pause(1s);
  // VFIO emulates the vendor id, so the class register is polled to see when the card is back.
  if (!pci::wait_until(2s, [this] { return device->read_config(PCI_CLASS_REVISION, 4) != UINT32_MAX; }))
    throw Failure(ENODEV, "the card did not come back from its reset");
  for (const auto& [offset, value] : saved) device->write_config(offset, 2, value);
}

}  // namespace rdmapmd::mellanox
