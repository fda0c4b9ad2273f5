// The frames that pass through the port.
#include "models/connectx4/hca.h"

namespace rdmapmd::model::connectx4 {
namespace {

const wire::Mac& destination_of(const Bytes& frame) { return view<wire::Ethernet>(frame.data()).destination; }

}  // namespace

Port::Port(Hca& hca, const Options& options, const bool& has_cable)
    : hca_(hca),
      options_(options),
      has_cable_(has_cable),
      is_admin_up_(options.virtual_function),
      port_mtu_(options.virtual_function ? hca.caps.pf_mtu : kDefaultMtu),
      pause_(0x20),
      loops_unicast_(!hca.caps.disable_local_lb),
      loops_multicast_(!hca.caps.disable_local_lb) {}

void Port::step() {
  enum : uint8_t { kDown = 1, kActive = 4 };
  if (!is_admin_up_ || !has_cable_)
    link_due_.reset();
  else if (!link_due_)
    link_due_ = hca_.card.now() + hca_.caps.link_time;
  const bool is_up = link_due_ && hca_.card.now() >= *link_due_;
  if (std::exchange(is_up_, is_up) != is_up)
    hca_.raise(Event::port_change,
               Block(Eq::kEntrySize).set(eqe::kSubtype, is_up ? kActive : kDown).set(eqe::kPort, 1));
}

const Port::RoceAddress& Port::address_at(uint32_t index) const {
  require(roce_enabled_, "roce_en is not set in the vport's context");
  require(addresses_.contains(index), "RoCE address {} is not set", index);
  return addresses_.at(index);
}

bool Port::has_gid(const wire::Address& gid) const {
  return std::ranges::any_of(addresses_, [&](const auto& each) { return each.second.gid == gid; });
}

void Port::finish_path(Path& path) const {
  const RoceAddress& source = address_at(path.gid_index);
  path.roce_version = source.version;
  if (source.vlan) path.vlan_tag = *source.vlan | path.sl << 13;
  require(path.next_hop != wire::Mac{}, "the path has no remote MAC");
  if (source.version == 1) return;
  require(path.options.source_port >= kMinUdpSourcePort, "the UDP source port {} is below the least",
          path.options.source_port);
  require(source.gid.is_ipv4() == path.destination.is_ipv4(),
          "the path's two GIDs are of different IP versions");
}

Port::Traffic Port::traffic_of(const wire::Mac& to, bool is_roce) {
  if (!mellanox::is_multicast(to)) return is_roce ? kRoceUnicast : kUnicast;
  return is_roce ? kRoceMulticast : to == wire::kBroadcastMac ? kBroadcast : kMulticast;
}

void Port::count_sent(const Bytes& frame, bool is_roce) {
  require(fits(frame), "a frame of {} bytes is past the port's MTU of {} or the vport's of {}", frame.size(),
          port_mtu_, vport_mtu_);
  sent_[traffic_of(destination_of(frame), is_roce)].add(frame.size());
}

void Port::send_packet(const Path& path, const wire::TxPacket& packet) {
  const RoceAddress& source = address_at(path.gid_index);
  Bytes frame = mellanox::build_roce_frame(source.mac, source.gid, path, packet);
  count_sent(frame, true);
  const bool is_own =
      std::ranges::any_of(addresses_, [&](const auto& each) { return each.second.mac == path.next_hop; });
  require(!is_own || loops_unicast_, "a packet is for this function, whose unicast loopback is off");
  if (is_own || (mellanox::is_multicast(path.next_hop) && loops_multicast_)) loopback.push_back(frame);
  if (!is_own) transmit(std::move(frame));
}

void Port::send_frame(Bytes frame) {
  count_sent(frame, false);
  transmit(std::move(frame));
}

void Port::transmit(Bytes frame) {
  if (!is_up_) return;
  if (frame.size() < wire::kMinFrameSize) frame.resize(wire::kMinFrameSize);
  to_cable_.add(frame.size());
  hca_.card.host.transmit(std::move(frame));
}

bool Port::is_roce_for_us(const RxFrame& rx) const {
  if (rx.version == 0 || !roce_enabled_) return false;
  if (view<wire::Bth>(&rx.frame[rx.bth_offset]).destination_qp() == wire::kMulticastQp)
    return mellanox::is_multicast(destination_of(rx.frame));
  return std::ranges::any_of(addresses_, [&](const auto& each) {
    const RoceAddress& own = each.second;
    return own.gid == rx.destination && own.version == rx.version && own.mac == destination_of(rx.frame) &&
           own.vlan.value_or(0) == (rx.vlan_tag.value_or(0) & 0xfff);
  });
}

// Linux lists the broadcast address among the multicast ones (mlx5e_fill_addr_array).
bool Port::passes_vport_filter(const wire::Mac& to) const {
  if (mellanox::is_multicast(to))
    return promiscuous_ || promiscuous_multicast_ || multicast_list_.contains(to);
  if (promiscuous_ || promiscuous_unicast_) return true;
  const auto is_in_l2_table = [&](const auto& each) { return each.second == to; };
  return (to == options_.mac || unicast_list_.contains(to)) &&
         (!hca_.caps.eswitch_manager || std::ranges::any_of(l2_table_, is_in_l2_table));
}

// RoCE's multicast groups are those of ATTACH_TO_MCG, and need no place in the vport's list.
std::optional<RxFrame> Port::accept(Bytes frame, bool is_from_cable) {
  if ((is_from_cable && !is_up_) || !fits(frame)) return std::nullopt;
  const size_t size = frame.size();
  if (is_from_cable) from_cable_.add(size);
  RxFrame rx = mellanox::parse_frame(std::move(frame));
  const wire::Mac to = destination_of(rx.frame);
  const bool is_roce = is_roce_for_us(rx);
  if (is_from_cable && !(is_roce && mellanox::is_multicast(to)) && !passes_vport_filter(to))
    return std::nullopt;
  if (is_roce ? !mellanox::has_valid_icrc(rx) : !is_from_cable) return std::nullopt;
  received_[traffic_of(to, is_roce)].add(size);
  if (!is_roce) rx.version = 0;
  return rx;
}

}  // namespace rdmapmd::model::connectx4
