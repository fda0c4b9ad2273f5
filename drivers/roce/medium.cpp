#include "roce/medium.h"

#include <arpa/inet.h>

#include "roce/memory.h"

namespace rdmapmd::roce {

// Switches spread flows over their paths by the UDP source port.
Result<transport::Destination> Medium::destination_of(const ibv_ah_attr& attributes, uint32_t flow) const {
  const ibv_global_route& grh = attributes.grh;
  if (attributes.is_global == 0) {
    if (facts.all_local) return transport::Destination{facts.gids.front()};
    return fail(EINVAL, "RoCE needs a GRH: set ah_attr.is_global and ah_attr.grh.dgid");
  }
  if (grh.sgid_index >= facts.gids.size())
    return fail(EINVAL, "sgid_index is {}: give less than {}", grh.sgid_index, facts.gids.size());
  const auto address = wire::Address::of(grh.dgid);
  if (!facts.all_local && address.is_ipv4() != facts.gids[grh.sgid_index].is_ipv4())
    return fail(EINVAL, "GID {} and the destination {} are of different versions of IP", grh.sgid_index,
                to_text(address));
  RDMAPMD_TRY(path_to(address));
  transport::Destination destination{
      address,
      {.source_port = ibv_flow_label_to_udp_sport(grh.flow_label != 0 ? grh.flow_label : flow),
       .type_of_service = grh.traffic_class,
       .flow_label = grh.flow_label}};
  if (grh.hop_limit != 0) destination.options.time_to_live = grh.hop_limit;
  return destination;
}

const transport::Destination* Link::destination_of(const ibv_ah& handle, transport::PdId pd) const {
  const auto& own = static_cast<const Ah&>(handle);
  return own.pd_id == pd ? &own.destination : nullptr;
}

std::string to_text(const wire::Address& address) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  const bool v4 = address.is_ipv4();
  return inet_ntop(v4 ? AF_INET : AF_INET6, &address.bytes[v4 ? 12 : 0], text.data(), text.size());
}

}  // namespace rdmapmd::roce
