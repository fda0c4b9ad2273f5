#include "mlx4/adapter.h"

#include "common/mellanox/hcr/mad.h"
#include "mlx4/ethernet_services.h"

namespace rdmapmd::mlx4 {

Adapter::Adapter(std::unique_ptr<pci::Device> device, const Settings& settings)
    : HcrAdapter(std::make_unique<Hca>(std::move(device), settings.queues, settings.cqe_size == 64),
                 settings),
      uses_blue_flame(settings.blue_flame != 0) {
  if (uses_blue_flame && mlx4_hca.features.blue_flame_size == 0)
    throw Failure(EINVAL, "devarg blueflame is 1, and the card has no BlueFlame");
  if (settings.infiniband ? *settings.infiniband : defaults_to_infiniband(mlx4_hca, settings.port)) {
    if ((PortCaps::query(mlx4_hca, settings.port).flags & PortCaps::kInfiniband) == 0)
      throw Failure(ENODEV, "port {} cannot run InfiniBand", settings.port);
    init_ib_port(settings);
  } else {
    init_port<EthernetPort, EthernetServices>(mlx4_hca, settings.port, settings.ethernet);
  }
  wait_for_port(settings.wait);
}

std::unique_ptr<HcrQp> Adapter::make_hw_qp(const HcrQp::Attr& attr) {
  return std::make_unique<HwQp>(mlx4_hca, *port, attr);
}

AddressVector Adapter::address_vector(const ibv_ah_attr& address, uint32_t pd) const {
  DatagramSegment segment = datagram_segment(address, port->number, pd);
  segment.rate = static_rate_code(address);
  if (port->is_infiniband) return std::bit_cast<AddressVector>(segment);
  const auto& ethernet = static_cast<const EthernetPort&>(*port);
  const uint32_t vlan = ethernet.settings.vlan, priority = address.sl & 7U;
  segment.g_slid = DatagramSegment::kGrh;
  segment.lid = segment.gid.is_multicast() ? kFirstMulticastLid : uint16_t{0};
  segment.hop_limit = hop_limit_of(address.grh);
  segment.sl_tclass_flowlabel = priority << 29 | tclass_flowlabel_of(address.grh);
  segment.gid = ethernet.wire_gid(segment.gid);
  if (vlan == 0) return std::bit_cast<AddressVector>(segment);
  set_bits(segment.port_pd, DatagramSegment::kVlanPresent);
  segment.vlan = static_cast<uint16_t>(priority << 13 | vlan);
  return std::bit_cast<AddressVector>(segment);
}

}  // namespace rdmapmd::mlx4
