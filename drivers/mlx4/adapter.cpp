#include "mlx4/adapter.h"

#include "common/mellanox/base/subnet.h"
#include "mlx4/ethernet_services.h"

namespace rdmapmd::mlx4 {

Adapter::Adapter(std::unique_ptr<pci::Device> device, const Settings& settings)
    : mellanox::Adapter(std::make_unique<Hca>(std::move(device), settings.queues, settings.cqe_size == 64),
                        settings),
      uses_blue_flame(settings.blue_flame != 0) {
  const uint8_t flags = PortFacts::of(card, settings.port).flags;
  const bool can_infiniband = (flags & PortFacts::kInfiniband) != 0;
  const bool prefers_ethernet =
      (flags & PortFacts::kEthernet) != 0 && (flags & PortFacts::kPrefersEthernet) != 0;
  if (settings.infiniband.value_or(can_infiniband && !prefers_ethernet)) {
    if (!can_infiniband) throw Failure(ENODEV, "port {} cannot run InfiniBand", settings.port);
    start_infiniband(settings);
  } else {
    port = std::make_unique<EthernetPort>(card, settings.port, settings.ethernet);
    services = std::make_unique<EthernetServices>(*this, static_cast<EthernetPort&>(*port));
  }
  await_port(settings);
}

std::unique_ptr<mellanox::QueuePair> Adapter::make_queue_pair(const mellanox::QueuePair::Ties& ties) {
  return std::make_unique<QueuePair>(card, *port, ties);
}

DatagramSegment Adapter::segment_for(const ibv_ah_attr& address, uint32_t pd) const {
  DatagramSegment segment = datagram_segment(address, port->number, pd);
  segment.rate = rate_of(address);
  if (port->is_infiniband) return segment;
  const auto& ethernet = static_cast<const EthernetPort&>(*port);
  const uint32_t vlan = ethernet.settings.vlan, priority = address.sl & 7U;
  segment.global_and_path_bits = DatagramSegment::kGlobal;
  segment.lid = segment.gid.is_multicast() ? kFirstMulticastLid : uint16_t{0};
  segment.hop_limit = hop_limit_of(address.grh);
  segment.level_class_and_flow = priority << 29 | class_and_flow_of(address.grh);
  segment.gid = ethernet.on_wire(segment.gid);
  if (vlan == 0) return segment;
  set_bits(segment.port_and_pd, DatagramSegment::kTagged);
  segment.vlan = static_cast<uint16_t>(priority << 13 | vlan);
  return segment;
}

}  // namespace rdmapmd::mlx4
