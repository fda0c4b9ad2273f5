#include "roce/port/medium.h"

#include "roce/log.h"
#include "roce/port/link.h"

namespace rdmapmd::roce {
namespace {

Medium::Facts facts_of(const Settings& settings, const Port& port) {
  std::vector<wire::Address> gids(settings.subnets.size());
  std::ranges::transform(settings.subnets, gids.begin(), &Subnet::address);
  return {"roce",          port.station(),  gids, port.path_mtu(), port.socket(),
          settings.groups, Clock::of_eal(), false};
}

}  // namespace

Made<rdmapmd::Device> open_on_port(Devargs& devargs) {
  auto settings = Settings::parse(devargs);
  RDMAPMD_TRY(settings);
  RDMAPMD_TRY(Keys::check_kernel());
  auto port = Port::open(*settings);
  RDMAPMD_TRY(port);
  kLog(RTE_LOG_INFO, "{} on port {}, path MTU {}, ICRC by {}", to_text(settings->subnets.front().address),
       settings->port, 128U << (*port)->path_mtu(), settings->icrc->name);
  return std::make_unique<Device>(std::make_unique<PortMedium>(*settings, std::move(*port)));
}

PortMedium::PortMedium(Settings chosen, std::unique_ptr<Port> opened)
    : Medium(facts_of(chosen, *opened)),
      settings(std::move(chosen)),
      port(std::move(opened)),
      memory_(port->socket()) {}

Made<rdmapmd::Group> PortMedium::create_group(Device& device) {
  const auto slot = std::ranges::find(device.slots, 0U, &Usage::count) - device.slots.begin();
  return std::make_unique<Group>(device, static_cast<uint16_t>(slot),
                                 [this](Group& group) { return std::make_unique<PortLink>(*this, group); });
}

}  // namespace rdmapmd::roce
