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

Result<cm::Path> PortMedium::path_to(const wire::Address& ip) const {
  if (!ip.is_unicast() && !ip.is_multicast()) return fail(EINVAL, "{} is no destination", to_text(ip));
  const Subnet* subnet = settings.subnet_for(ip);
  const char* version = ip.is_ipv4() ? "" : "6";
  if (subnet == nullptr)
    return fail(ENETUNREACH, "to reach {}, open the device with ip{}=", to_text(ip), version);
  if (ip.is_unicast() && !subnet->contains(ip) && !subnet->gateway)
    return fail(ENETUNREACH, "{} is outside the device's subnet: open it with gateway{}=", to_text(ip),
                version);
  return cm::Path{subnet->address, ip, static_cast<uint8_t>(subnet - settings.subnets.data()),
                  subnet->address};
}

wire::Address PortMedium::next_hop(const wire::Address& ip) const {
  const Subnet& subnet = *settings.subnet_for(ip);
  return subnet.contains(ip) ? ip : subnet.gateway.value_or(ip);
}

Made<rdmapmd::Group> PortMedium::create_group(Device& device) {
  const auto slot = std::ranges::find(device.slots, 0U, &Usage::count) - device.slots.begin();
  return std::make_unique<Group>(device, static_cast<uint16_t>(slot),
                                 [this](Group& group) { return std::make_unique<PortLink>(*this, group); });
}

Result<> PortMedium::claim(uint64_t service, uint32_t slot) {
  const std::scoped_lock lock(services_mutex_);
  if (services_.emplace(service, slot).second) return {};
  return fail(EADDRINUSE, "port {} is in use", service & UINT16_MAX);
}

void PortMedium::release(uint64_t service) {
  const std::scoped_lock lock(services_mutex_);
  services_.erase(service);
}

std::optional<uint32_t> PortMedium::slot_of(uint64_t service) {
  const std::scoped_lock lock(services_mutex_);
  const auto found = services_.find(service);
  return found == services_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace rdmapmd::roce
