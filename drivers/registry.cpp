#include <array>

#include "roce/device.h"

namespace rdmapmd {

std::span<const Driver> drivers() {
  static constexpr std::array kDrivers{Driver{"roce", roce::Device::open}};
  return kDrivers;
}

}  // namespace rdmapmd
