#include "common/mellanox/hcr/infiniband_port.h"

#include "common/addressing.h"

namespace rdmapmd::mellanox {

namespace {

// Opcode modifiers of MAD_IFC. The driver's own queries skip the M_Key and B_Key checks. A MAD from the wire
// comes with the fields of its work completion.
constexpr uint8_t kIgnoreKeys = 3, kWithWc = 4;
constexpr uint16_t kFullMember = 0x8000;

struct MadIfcInput {
  Smp request;
  Be32 my_qpn;
  Reserved<4> reserved0;
  Be32 rqpn;
  uint8_t sl, path_bits;
  Be16 rlid;  // for InfiniHost
  Reserved<2> reserved1;
  Be16 pkey_index;
};

ibv_port_attr to_port_attr(const PortInfo& info) {
  const auto high = [](uint8_t both) { return static_cast<uint8_t>(both >> 4); };
  const auto low = [](uint8_t both, unsigned mask = 0xf) { return static_cast<uint8_t>(both & mask); };
  // In verbs the extended speeds start at 16, so they are the high nibble as it stands.
  const bool extended = (info.cap_mask & IBV_PORT_EXTENDED_SPEEDS_SUP) != 0 && high(info.extended_speed) != 0;
  return {.state = static_cast<ibv_port_state>(low(info.speeds_and_state)),
          .max_mtu = static_cast<ibv_mtu>(low(info.init_reply_and_mtu_cap)),
          .active_mtu = static_cast<ibv_mtu>(high(info.mtu_and_sm_sl)),
          .gid_tbl_len = 1,
          .port_cap_flags = info.cap_mask,
          .bad_pkey_cntr = info.pkey_violations,
          .qkey_viol_cntr = info.qkey_violations,
          .lid = info.lid,
          .sm_lid = info.sm_lid,
          .lmc = low(info.lmc, 7),
          .max_vl_num = high(info.vl_cap),
          .sm_sl = low(info.mtu_and_sm_sl),
          .subnet_timeout = low(info.reregister_and_timeout, 0x1f),
          .init_type_reply = high(info.init_reply_and_mtu_cap),
          .active_width = low(info.width),
          .active_speed = extended ? low(info.extended_speed, 0xf0) : high(info.speed),
          .phys_state = high(info.physical_state),
          .link_layer = IBV_LINK_LAYER_INFINIBAND};
}

}  // namespace

template <class Attribute>
Attribute InfinibandPort::get(Smp request) {
  request.attr_id = Attribute::kAttrId;
  const auto response = hca_.hcr.query<Smp>({Opcode::MAD_IFC, number, kIgnoreKeys}, bytes_of(request));
  if (response.status != 0)
    throw Failure(EIO, "MAD_IFC on port {} cannot get attribute {:#x}: MAD status {:#x}", number,
                  Attribute::kAttrId, uint16_t{response.status});
  return view<Attribute>(response.data.data());
}

InfinibandPort::InfinibandPort(Hca& hca, uint32_t port_number)
    : CardPort(hca.checked_port(port_number), true),
      hca_(hca),
      cap_mask_(configure()),
      node_info_(get<NodeInfo>()) {
  refresh();
}

// Returns the port's capability mask. A ConnectX port may not answer before its SET_PORT (mlx4_setup_hca).
uint32_t InfinibandPort::configure() {
  uint32_t cap_mask = IBV_PORT_CM_SUP;
  const auto add_defaults = [&] { cap_mask |= get<PortInfo>({.attr_mod = number}).cap_mask; };
  if (hca_.family == Family::connectx)
    hca_.hcr.run_optional(add_defaults);
  else
    add_defaults();
  hca_.configure_ib_port(number, cap_mask);
  return cap_mask;
}

std::unique_ptr<ScopedCommand> InfinibandPort::start() { return hca_.init_ib_port(number, cap_mask_); }

// The lock is held across the queries, so that an older snapshot cannot replace a newer one.
InfinibandPort::Snapshot InfinibandPort::refresh() {
  const std::scoped_lock lock(mutex_);
  const auto info = get<PortInfo>({.attr_mod = number});
  Snapshot snapshot{to_port_attr(info),
                    std::bit_cast<wire::Address>(std::array{info.gid_prefix, node_info_.port_guid})};
  snapshot.attributes.max_msg_sz = 1U << hca_.caps.log_max_msg;
  snapshot.attributes.pkey_tbl_len = node_info_.partition_cap;
  for (uint32_t block = 0; snapshot.pkeys.size() < node_info_.partition_cap; ++block)
    std::ranges::copy(get<PkeyTable>({.attr_mod = block}).keys, std::back_inserter(snapshot.pkeys));
  snapshot.pkeys.resize(node_info_.partition_cap);
  if ((info.cap_mask & IBV_PORT_SL_MAP_SUP) != 0) snapshot.sl2vl = get<SlToVlTable>().vls;
  return cached_ = snapshot;
}

InfinibandPort::Snapshot InfinibandPort::cached() const {
  const std::scoped_lock lock(mutex_);
  return cached_;
}

Smp InfinibandPort::process_mad(const Smp& request, const ibv_wc& wc) {
  const MadIfcInput input{.request = request,
                          .my_qpn = request.mgmt_class == Smp::kPerfMgmt ? 1U : 0U,
                          .rqpn = wc.src_qp,
                          .sl = static_cast<uint8_t>(wc.sl << 4),
                          .path_bits = wc.dlid_path_bits,
                          .rlid = hca_.family == Family::infinihost ? wc.slid : uint16_t{0},
                          .pkey_index = wc.pkey_index};
  const auto response =
      hca_.hcr.query<Smp>({Opcode::MAD_IFC, uint32_t{wc.slid} << 16 | number, kWithWc}, bytes_of(input));
  if (request.method != Smp::kSet || request.mgmt_class == Smp::kPerfMgmt) return response;
  const bool firmware_reports = (hca_.caps.card_events & bit_of(EqeType::port_management)) != 0;
  if (!firmware_reports && request.attr_id == PortInfo::kAttrId &&
      (response.status & ~Smp::kDirectionBit) == 0 &&
      (view<PortInfo>(request.data.data()).reregister_and_timeout & PortInfo::kClientReregister) != 0)
    on_client_reregister();
  refresh();
  return response;
}

PortCounters InfinibandPort::counters() {
  Smp request{.mgmt_class = Smp::kPerfMgmt};
  view<PortCounters>(request.data.data()).port_select = number;
  return get<PortCounters>(request);
}

std::vector<ibv_event_type> InfinibandPort::poll_changes() {
  const Snapshot now = refresh();
  const Snapshot before = std::exchange(reported_, now);
  const ibv_port_attr &current = now.attributes, &previous = before.attributes;
  std::vector<ibv_event_type> events;
  if (current.lid != previous.lid) events.push_back(IBV_EVENT_LID_CHANGE);
  if (current.sm_lid != previous.sm_lid) events.push_back(IBV_EVENT_SM_CHANGE);
  if (now.gid != before.gid) events.push_back(IBV_EVENT_GID_CHANGE);
  if (now.pkeys != before.pkeys) events.push_back(IBV_EVENT_PKEY_CHANGE);
  if (must_reregister_.exchange(false)) events.push_back(IBV_EVENT_CLIENT_REREGISTER);
  if (const bool active = current.state == IBV_PORT_ACTIVE; active != (previous.state == IBV_PORT_ACTIVE))
    events.push_back(active ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
  return events;
}

Result<ibv_gid_entry> InfinibandPort::gid(uint32_t index) const {
  if (index != 0) return fail(EINVAL, "the GID index is {}: give 0", index);
  return ibv_gid_entry{.gid = cached().gid.gid(), .port_num = 1, .gid_type = IBV_GID_TYPE_IB};
}

Result<> InfinibandPort::check(const ibv_ah_attr& address) const {
  if (address.dlid == 0) return fail(EINVAL, "InfiniBand needs the peer's LID: set ah_attr.dlid");
  if (address.sl > 15) return fail(EINVAL, "sl is {}: give less than 16", address.sl);
  if (address.is_global != 0) return gid(address.grh.sgid_index).map([](const ibv_gid_entry&) {});
  if (address.dlid >= kFirstMulticastLid)
    return fail(EINVAL, "a multicast LID needs a GRH: set ah_attr.is_global and ah_attr.grh.dgid");
  return {};
}

Result<> InfinibandPort::check_path(const ibv_qp_attr& attributes) const {
  if (attributes.path_mtu > path_mtu())
    return fail(EINVAL, "path_mtu is {} bytes, and the port carries {}", 128U << attributes.path_mtu,
                128U << path_mtu());
  if (attributes.ah_attr.dlid >= kFirstMulticastLid)
    return fail(EINVAL, "only a UD QP can send to a multicast address");
  return check(attributes.ah_attr);
}

Result<wire::Address> InfinibandPort::mgid_of(const wire::Address& gid) const {
  if (gid.bytes[0] != 0xff) return fail(EINVAL, "{} is not a multicast GID", to_text(gid));
  return gid;
}

cm::Path InfinibandPort::make_path(const cm::LidAddress& route, const wire::Address& gid) const {
  const Snapshot own = cached();
  return {own.gid, gid, 0, own.gid,
          cm::InfinibandPath{route, own.attributes.lid, own.pkeys.at(route.pkey_index),
                             own.attributes.active_mtu}};
}

// Without a path record from the SA, only the port's own LID is known. Any other path has DLID 0 for now.
Result<cm::Path> InfinibandPort::path_to(const wire::Address& ip) const {
  if (ip.is_ipv4() || !ip.is_unicast())
    return fail(ENETUNREACH, "{} is no GID, which is the address of an InfiniBand port", to_text(ip));
  return make_path({owns(ip) ? attributes().lid : uint16_t{0}}, ip);
}

Result<cm::Path> InfinibandPort::path_back(const wire::Address& from) const {
  return make_path(cm::LidAddress::of(from), {});
}

Result<cm::Path> InfinibandPort::path_of(const ibv_path_record& record) const {
  const uint16_t lid = be16toh(record.dlid), pkey = be16toh(record.pkey);
  const auto mtu = static_cast<ibv_mtu>(record.mtu & 0x3f);
  if (lid == 0 || lid >= kFirstMulticastLid)
    return fail(EINVAL, "the path's dlid is {:#x}: give a unicast LID", lid);
  if (mtu < IBV_MTU_256 || mtu > IBV_MTU_4096)
    return fail(EINVAL, "the path's mtu is {}: give an ibv_mtu", record.mtu & 0x3f);
  if ((be32toh(record.flowlabel_hoplimit) & 0xff) > 1)
    return fail(ENETUNREACH, "the path leaves the subnet, and routers are not supported");
  // Full membership is preferred.
  const std::vector<uint16_t> own = pkeys();
  auto found = std::ranges::find(own, pkey | kFullMember);
  if (found == own.end()) found = std::ranges::find(own, pkey & ~kFullMember);
  if (found == own.end() || (pkey & ~kFullMember) == 0)
    return fail(ENETUNREACH, "the port is not in the partition {:#x}", pkey);
  cm::Path path = make_path({lid, static_cast<uint16_t>(found - own.begin()),
                             static_cast<uint8_t>(be16toh(record.qosclass_sl) & 0xf)},
                            wire::Address::of(record.dgid));
  path.ib->mtu = std::min(path.ib->mtu, mtu);
  path.ib->rate = record.rate & 0x3f;
  return path;
}

}  // namespace rdmapmd::mellanox
