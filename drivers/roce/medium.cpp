#include "roce/medium.h"

#include "roce/device.h"
#include "roce/router.h"

namespace rdmapmd::roce {

const std::atomic<uint8_t>& Medium::removed() const {
  static const std::atomic<uint8_t> kNever = 0;
  return kNever;
}

Made<CompChannel> Medium::create_comp_channel(Device& device) {
  return device.rdmapmd::Device::create_comp_channel();
}

Result<> Medium::require_present() const {
  if (!removed()) return {};
  return fail(ENODEV, "the device's port was removed: close the device, and open another");
}

// Switches hash the UDP source port to choose among equal paths (ECMP). It is derived from the flow label, by
// rdma-core's ibv_flow_label_to_udp_sport().
Result<transport::Destination> Medium::destination_of(const ibv_ah_attr& attributes, uint32_t flow) const {
  const ibv_global_route& grh = attributes.grh;
  if (attributes.is_global == 0 && properties.lid != 0)
    return gid_of_lid(attributes.dlid).map([](const wire::Address& gid) {
      return transport::Destination{gid};
    });
  RDMAPMD_TRY(check(attributes));
  const auto address = wire::Address::of(grh.dgid);
  transport::Destination destination{
      address,
      {.source_port = ibv_flow_label_to_udp_sport(grh.flow_label != 0 ? grh.flow_label : flow),
       .type_of_service = properties.marking.class_for(grh.traffic_class, false),
       .flow_label = grh.flow_label}};
  if (grh.hop_limit != 0) destination.options.time_to_live = grh.hop_limit;
  return destination;
}

Result<transport::Destination> Medium::peer_of(const ibv_qp_attr& attributes, uint32_t number) const {
  RDMAPMD_TRY(require_present());
  RDMAPMD_TRY(check_path_mtu(attributes.path_mtu, properties.path_mtu));
  auto peer = destination_of(attributes.ah_attr, number * 31 + attributes.dest_qp_num);
  if (peer && peer->address.is_multicast())
    return fail(EINVAL, "only a UD QP can send to a multicast address");
  if (peer) peer->options.type_of_service = properties.marking.class_for(peer->options.type_of_service, true);
  return peer;
}

const transport::Destination* Router::destination_of(const ibv_ah& handle, transport::PdId pd) const {
  const auto& own = static_cast<const Ah&>(handle);
  return own.pd_id == pd ? &own.destination : nullptr;
}

}  // namespace rdmapmd::roce
