#include "mlx5/ethernet_services.h"

#include "common/mellanox/log.h"
#include "wire/headers.h"

namespace rdmapmd::mlx5 {

EthernetServices::EthernetServices(Adapter& adapter)
    : RoceServices(adapter.event_queues, adapter.roce_port.settings, adapter.roce_port.mac, kLog),
      port_(adapter.roce_port),
      broadcast_(adapter.roce_port, wire::kBroadcastMac),
      solicited_node_(adapter.roce_port, macs_to_receive().back()),
      frames_(adapter, macs_to_receive()),
      qp1_(adapter) {}

void EthernetServices::receive() {
  frames_.receive([this](std::span<const uint8_t> frame, const ibv_wc&) { on_frame(frame); });
  qp1_.receive([this](std::span<const uint8_t> datagram, const ibv_wc&) { on_gsi_datagram(datagram); });
}

void EthernetServices::arm() {
  const std::scoped_lock lock(mutex_);
  frames_.receiver.arm();
  qp1_.receiver.arm();
}

void EthernetServices::send(const cm::Mad& mad, const wire::Address& gid, const wire::Mac& next_hop) {
  const auto& subnets = port_.settings.subnets;
  ibv_ah_attr address{
      .grh = {.sgid_index = static_cast<uint8_t>(port_.settings.subnet_for(gid) - subnets.data())}};
  std::ranges::copy(gid.bytes, address.grh.dgid.raw);
  AddressSegment segment = port_.address_segment(address);
  segment.qkey = cm::kGsiQkey;
  segment.dest_qpn = wire::kGsiQp | AddressSegment::kExtended;
  segment.mac = next_hop;
  const std::scoped_lock lock(mutex_);
  if (!qp1_.send(mad, segment)) ++mads_without_neighbour;
}

}  // namespace rdmapmd::mlx5
