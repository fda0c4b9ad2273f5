#include "mlx4/settings.h"

namespace rdmapmd::mlx4 {

Result<Settings> Settings::read(Devargs& devargs) {
  Settings settings;
  RDMAPMD_TRY(settings.port.read_addresses(devargs));
  RDMAPMD_TRY(devargs.take_number("port", 1, 2, settings.port.number));
  RDMAPMD_TRY(devargs.take_number("mtu", 1280, 9900, settings.port.mtu));
  RDMAPMD_TRY(devargs.take_number("roce", 1, 2, settings.port.roce));
  RDMAPMD_TRY(devargs.take_number("groups", 1, 1 << (32 - cm::Agent::kSlotShift), settings.groups));
  RDMAPMD_TRY(devargs.take_number("qps", 256, 1 << 19, settings.queues));
  RDMAPMD_TRY(devargs.take_number("cqe", 32, 64, settings.cqe_size));
  RDMAPMD_TRY(devargs.take_number("blueflame", 0, 1, settings.blue_flame));
  RDMAPMD_TRY(devargs.refuse_unknown());
  if (!std::has_single_bit(settings.cqe_size))
    return fail(EINVAL, "devarg cqe is {}: give 32 or 64", settings.cqe_size);
  return settings;
}

}  // namespace rdmapmd::mlx4
