#include <array>

#include "mlx4/device.h"
#include "roce/device.h"

namespace rdmapmd {

std::span<const Driver> drivers() {
  static constexpr std::array kDrivers{Driver{"roce", roce::open_on_port},
                                       Driver{"shm", roce::open_on_shared_memory},
                                       Driver{kAnyPciAddress, mlx4::open}};
  return kDrivers;
}

}  // namespace rdmapmd
