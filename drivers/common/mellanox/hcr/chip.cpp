#include "common/mellanox/hcr/chip.h"

#include <linux/pci_regs.h>

#include "common/mellanox/log.h"
#include "support/result.h"

namespace rdmapmd::mellanox {
namespace {

using namespace std::chrono_literals;

// kOwnership and kResetSemaphore are hardware semaphores: a read takes one, and returns 0 if it was free.
constexpr pci::Register32 kOwnership{0x8069c}, kResetSemaphore{0xf03fc}, kReset{0xf0010};
// The card must be left alone for this long after a reset (mlx4_reset), and after its owner has released it
// (mlx4_free_ownership).
constexpr auto kSettlingTime = 1s;

}  // namespace

// Linux refuses a card that has an owner (mlx4_get_ownership). Here it is reset first: VFIO gives a card to
// one process at a time, so an earlier owner can only be a process that was killed.
Chip::Chip(std::unique_ptr<pci::Device> opened, Family family)
    : device(std::move(opened)), has_semaphores_(family == Family::connectx) {
  device->enable(false);
  reset();
  device->enable(false);
  if (has_semaphores_) device->bar(0).read(kOwnership);
  device->enable(true);
}

Chip::~Chip() {
  if (has_semaphores_) {
    device->bar(0).write(kOwnership, 0);
    pci::Bus::current().pause(kSettlingTime);
  }
  std::ignore = attempt([this] { device->enable(false); });
}

// A software reset, as in mlx4_reset and mthca_reset. It clears config space.
void Chip::reset() {
  const unsigned pcie_cap = device->find_capability(PCI_CAP_ID_EXP);
  if (pcie_cap == 0) throw Failure(ENODEV, "the card does not answer as a PCI Express device");
  const unsigned device_control = pcie_cap + PCI_EXP_DEVCTL;
  const uint32_t payload = device->read_config(device_control, 2) & PCI_EXP_DEVCTL_PAYLOAD;

  pci::Bar& registers = device->bar(0);
  if (has_semaphores_ && !pci::wait_until(10s, [&] { return registers.read(kResetSemaphore) == 0; }))
    throw Failure(EBUSY, "the card cannot be reset: a tool may be writing its flash");
  registers.write(kReset, 1);
  pci::Bus::current().pause(kSettlingTime);
  // VFIO emulates the vendor id, so the class register is polled to see when the card is back.
  if (!pci::wait_until(2s, [this] { return device->read_config(PCI_CLASS_REVISION, 4) != UINT32_MAX; }))
    throw Failure(ENODEV, "the card did not come back from its reset");
  restore_config(device_control, payload);
}

// VFIO ignores writes of the payload size and of the link control register, but restores both when the device
// is closed. That may reset the card once more.
void Chip::restore_config(unsigned device_control, uint32_t payload) {
  device->reopen();
  pci::Bus::current().pause(kSettlingTime);
  const uint32_t control = device->read_config(device_control, 2);
  if ((control & PCI_EXP_DEVCTL_PAYLOAD) == payload) return;
  // The answer to a read request of 128 bytes fits any payload size.
  kLog(RTE_LOG_WARNING, "the card has lost its PCIe payload size, and will read only 128 bytes at a time");
  device->write_config(device_control, 2, control & ~uint32_t{PCI_EXP_DEVCTL_READRQ});
}

}  // namespace rdmapmd::mellanox
