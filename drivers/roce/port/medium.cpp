#include "roce/port/medium.h"

#include "roce/log.h"
#include "roce/port/link.h"

namespace rdmapmd::roce {
namespace {

Medium::Properties properties_of(const Settings& settings, const Port& port) {
  return {
      "roce",          port.local_addresses(), settings.gids(), port.path_mtu(), port.socket(),
      settings.groups, settings.groups,        Clock::of_eal(), false,           settings.share.has_value(),
      settings.marking};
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
  auto joined = settings->share
                    ? std::make_unique<JoinedProcesses>(*settings->share, *settings, (*port)->local_addresses(),
                                               (*port)->path_mtu(), settings->marking, settings->groups)
                    : nullptr;
  auto device =
      std::make_unique<Device>(std::make_unique<PortMedium>(*settings, std::move(*port), std::move(joined)));
  // It is the owner that refuses an XRC request for the SRQ of a guest that is gone.
  if (settings->share) device->xrc_table();
  return device;
}

PortMedium::PortMedium(Settings chosen, std::unique_ptr<Port> opened, std::unique_ptr<JoinedProcesses> others)
    : FrameMedium(properties_of(chosen, *opened),
                  others ? others->device_name() : fmt::format("/{:x}{:08x}", getpid(), arc4random()),
                  chosen),
      settings(std::move(chosen)),
      port(std::move(opened)),
      joined(std::move(others)),
      memory_(port->socket()) {
  std::ignore = PortMedium::up();
}

// Guests learn of it too.
bool PortMedium::up() const {
  const bool is_up = port->link().link_status == RTE_ETH_LINK_UP;
  if (joined) joined->set_up(is_up);
  return is_up;
}

Made<rdmapmd::Group> PortMedium::create_group(Device& device) {
  const auto slot = std::ranges::find(device.slots, 0U, &UseCount::count) - device.slots.begin();
  auto group = std::make_unique<Group>(device, static_cast<uint16_t>(slot),
                                       [this](Group& own) { return std::make_unique<PortLink>(*this, own); });
  // The first group has polled this one's queue so far.
  device.keys.wait_for_groups();
  return group;
}

}  // namespace rdmapmd::roce
