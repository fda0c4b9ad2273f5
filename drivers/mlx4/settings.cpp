#include "mlx4/settings.h"

namespace rdmapmd::mlx4 {

Result<Settings> Settings::read(Devargs& devargs) {
  Settings settings;
  RoceSettings& ethernet = settings.ethernet;
  uint32_t mtu = 0;
  const auto link = devargs.take("link");
  RDMAPMD_TRY(settings.read_common(devargs));
  RDMAPMD_TRY(ethernet.read_addresses(devargs));
  RDMAPMD_TRY(devargs.take_number("mtu", 1280, 9900, mtu));
  RDMAPMD_TRY(devargs.take_number("roce", 1, 2, ethernet.roce));
  RDMAPMD_TRY(devargs.take_number("cqe", 32, 64, settings.cqe_size));
  RDMAPMD_TRY(devargs.take_number("blueflame", 0, 1, settings.blue_flame));
  RDMAPMD_TRY(devargs.refuse_unknown());
  if (!std::has_single_bit(settings.cqe_size))
    return fail(EINVAL, "devarg cqe is {}: give 32 or 64", settings.cqe_size);
  if (link && link != "ib" && link != "eth")
    return fail(EINVAL, "devarg link is {:?}: give ib or eth", *link);
  const bool for_ethernet = !ethernet.subnets.empty() || ethernet.vlan != 0 || ethernet.roce != 0 || mtu != 0;
  if (link == "ib" && for_ethernet)
    return fail(EINVAL, "with link=ib there is no ip, ip6, vlan, mtu or roce");
  if (link || for_ethernet) settings.infiniband = link == "ib";
  if (mtu != 0) ethernet.mtu = mtu;
  return settings;
}

}  // namespace rdmapmd::mlx4
