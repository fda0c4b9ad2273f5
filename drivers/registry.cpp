#include <array>

#include <linux/pci_regs.h>

#include "cxgb4/device.h"
#include "mlx4/device.h"
#include "pci/survey.h"
#include "roce/device.h"

namespace rdmapmd {

static Made<Device> open_card(Devargs& devargs) {
  if (rte_get_tsc_hz() == 0) return fail(ENODEV, "a card needs EAL's memory: call rte_eal_init first");
  auto card = pci::Bus::current().open(devargs.name());
  const auto open = card->read_config(PCI_VENDOR_ID, 2) == pci::kChelsio ? cxgb4::open : mlx4::open;
  return open(std::move(card), devargs);
}

std::span<const Driver> drivers() {
  static constexpr std::array kDrivers{Driver{"roce", roce::open_on_port},
                                       Driver{"shm", roce::open_on_shared_memory},
                                       Driver{kAnyPciAddress, open_card}};
  return kDrivers;
}

}  // namespace rdmapmd
