#include "pci/device.h"

#include <linux/pci_regs.h>

#include "pci/vfio.h"

namespace rdmapmd::pci {
namespace {

Bus* chosen_bus = nullptr;

}  // namespace

Bus& Bus::current() { return chosen_bus != nullptr ? *chosen_bus : vfio_bus(); }
void Bus::use(Bus* bus) { chosen_bus = bus; }

unsigned Device::find_capability(uint8_t id) {
  constexpr int kMaxCapabilities = 48;
  unsigned link = PCI_CAPABILITY_LIST;
  for (int i = 0; i < kMaxCapabilities; ++i) {
    const unsigned at = read_config(link, 1) & ~3U;
    if (at == 0 || read_config(at + PCI_CAP_LIST_ID, 1) == id) return at;
    link = at + PCI_CAP_LIST_NEXT;
  }
  return 0;
}

void Device::enable(bool bus_master) {
  const uint32_t others = read_config(PCI_COMMAND, 2) & ~uint32_t{PCI_COMMAND_MASTER};
  write_config(PCI_COMMAND, 2, others | PCI_COMMAND_MEMORY | (bus_master ? PCI_COMMAND_MASTER : 0));
}

}  // namespace rdmapmd::pci
