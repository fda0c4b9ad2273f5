#include <array>

#include <linux/pci_regs.h>

#include "cxgb4/device.h"
#include "mlx4/device.h"
#include "mthca/device.h"
#include "pci/cards.h"
#include "roce/device.h"

namespace rdmapmd {

static Made<Device> open_card(Devargs& devargs) {
  if (rte_get_tsc_hz() == 0) return fail(ENODEV, "a card needs EAL's memory: call rte_eal_init first");
  auto card = pci::Bus::current().open(devargs.name());
  const auto known = pci::card_of(card->read_config(PCI_VENDOR_ID, 2), card->read_config(PCI_DEVICE_ID, 2));
  if (!known || known->driver.empty())
    return fail(ENODEV, "{} does not answer as a card that has a driver", devargs.name());
  const auto open = known->driver == "cxgb4"   ? cxgb4::open
                    : known->driver == "mthca" ? mthca::open
                                               : mlx4::open;
  return open(std::move(card), devargs);
}

std::span<const Driver> drivers() {
  static constexpr std::array kDrivers{Driver{"roce", roce::open_on_port},
                                       Driver{"shm", roce::open_on_shared_memory},
                                       Driver{kAnyPciAddress, open_card}};
  return kDrivers;
}

}  // namespace rdmapmd
