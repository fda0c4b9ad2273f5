#include "common/mellanox/base/infiniband_port.h"

#include "common/addressing.h"

namespace rdmapmd::mellanox {

namespace {

// Variants of MAD_IFC: the driver's own question needs no keys, and one from the wire comes with its sender.
constexpr uint8_t kIgnoreKeys = 3, kFromTheWire = 4;
constexpr uint16_t kFullMember = 0x8000;

struct Enquiry {
  Smp request;
  Be32 own_qp;
  Unused<4> unused0;
  Be32 sender_qp;
  uint8_t level, path_bits;
  Be16 sender_lid;  // for InfiniHost
  Unused<2> unused1;
  Be16 pkey_index;
};

ibv_port_attr attributes_in(const PortInfo& info) {
  const auto high = [](uint8_t both) { return static_cast<uint8_t>(both >> 4); };
  const auto low = [](uint8_t both, unsigned mask = 0xf) { return static_cast<uint8_t>(both & mask); };
  // Verbs numbers the extended speeds from 16.
  const bool extended =
      (info.capabilities & IBV_PORT_EXTENDED_SPEEDS_SUP) != 0 && high(info.extended_speed) != 0;
  return {.state = static_cast<ibv_port_state>(low(info.speeds_and_state)),
          .max_mtu = static_cast<ibv_mtu>(low(info.reply_and_most_mtu)),
          .active_mtu = static_cast<ibv_mtu>(high(info.mtu_and_manager_level)),
          .gid_tbl_len = 1,
          .port_cap_flags = info.capabilities,
          .bad_pkey_cntr = info.pkey_violations,
          .qkey_viol_cntr = info.qkey_violations,
          .lid = info.lid,
          .sm_lid = info.manager_lid,
          .lmc = low(info.lmc, 7),
          .max_vl_num = high(info.lanes),
          .sm_sl = low(info.mtu_and_manager_level),
          .subnet_timeout = low(info.reregister_and_timeout, 0x1f),
          .init_type_reply = high(info.reply_and_most_mtu),
          .active_width = low(info.width),
          .active_speed = extended ? low(info.extended_speed, 0xf0) : high(info.speed),
          .phys_state = high(info.physical_state),
          .link_layer = IBV_LINK_LAYER_INFINIBAND};
}

}  // namespace

template <class Attribute>
Attribute InfinibandPort::ask(Smp request) {
  request.attribute = Attribute::kAttribute;
  const auto answer = hca_.commands.ask<Smp>({Opcode::MAD_IFC, number, kIgnoreKeys}, bytes_of(request));
  if (answer.status != 0)
    throw Failure(EIO, "port {} refuses to tell attribute {:#x}, with status {:#x}", number,
                  Attribute::kAttribute, uint16_t{answer.status});
  return view<Attribute>(answer.data.data());
}

InfinibandPort::InfinibandPort(Hca& hca, uint32_t own_number)
    : Port(hca, own_number, true), hca_(hca), node_(ask<NodeInfo>()) {
  look();
}

std::unique_ptr<Lease> InfinibandPort::start() {
  return hca_.start_infiniband(number, attributes().port_cap_flags | IBV_PORT_CM_SUP);
}

// Under the lock throughout, so that an older look cannot replace a newer one.
InfinibandPort::Setup InfinibandPort::look() {
  const std::scoped_lock lock(mutex_);
  const auto info = ask<PortInfo>({.modifier = number});
  Setup setup{attributes_in(info), std::bit_cast<wire::Address>(std::array{info.prefix, node_.port_guid})};
  setup.attributes.max_msg_sz = 1U << hca_.can.log_message;
  setup.attributes.pkey_tbl_len = node_.pkeys;
  for (uint32_t block = 0; setup.pkeys.size() < node_.pkeys; ++block)
    std::ranges::copy(ask<PkeyBlock>({.modifier = block}).keys, std::back_inserter(setup.pkeys));
  setup.pkeys.resize(node_.pkeys);
  if ((info.capabilities & IBV_PORT_SL_MAP_SUP) != 0) setup.lanes = ask<LaneTable>().lanes;
  return seen_ = setup;
}

InfinibandPort::Setup InfinibandPort::seen() const {
  const std::scoped_lock lock(mutex_);
  return seen_;
}

Smp InfinibandPort::answer(const Smp& request, const ibv_wc& wc) {
  const Enquiry enquiry{.request = request,
                        .own_qp = request.management_class == Smp::kPerformance ? 1U : 0U,
                        .sender_qp = wc.src_qp,
                        .level = static_cast<uint8_t>(wc.sl << 4),
                        .path_bits = wc.dlid_path_bits,
                        .sender_lid = hca_.family == Family::infinihost ? wc.slid : uint16_t{0},
                        .pkey_index = wc.pkey_index};
  const auto answer = hca_.commands.ask<Smp>(
      {Opcode::MAD_IFC, uint32_t{wc.slid} << 16 | number, kFromTheWire}, bytes_of(enquiry));
  if (request.method != Smp::kSet || request.management_class == Smp::kPerformance) return answer;
  if (request.attribute == PortInfo::kAttribute && (answer.status & ~Smp::kReturning) == 0 &&
      (view<PortInfo>(request.data.data()).reregister_and_timeout & PortInfo::kReregister) != 0)
    must_reregister_ = true;
  look();
  return answer;
}

PortCounters InfinibandPort::counters() {
  Smp request{.management_class = Smp::kPerformance};
  view<PortCounters>(request.data.data()).port = number;
  return ask<PortCounters>(request);
}

std::vector<ibv_event_type> InfinibandPort::news() {
  const Setup now = look();
  const Setup before = std::exchange(reported_, now);
  const ibv_port_attr &is = now.attributes, &was = before.attributes;
  std::vector<ibv_event_type> events;
  if (is.lid != was.lid) events.push_back(IBV_EVENT_LID_CHANGE);
  if (is.sm_lid != was.sm_lid) events.push_back(IBV_EVENT_SM_CHANGE);
  if (now.gid != before.gid) events.push_back(IBV_EVENT_GID_CHANGE);
  if (now.pkeys != before.pkeys) events.push_back(IBV_EVENT_PKEY_CHANGE);
  if (must_reregister_.exchange(false)) events.push_back(IBV_EVENT_CLIENT_REREGISTER);
  if (const bool active = is.state == IBV_PORT_ACTIVE; active != (was.state == IBV_PORT_ACTIVE))
    events.push_back(active ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
  return events;
}

Result<ibv_gid_entry> InfinibandPort::gid(uint32_t index) const {
  if (index != 0) return fail(EINVAL, "the GID index is {}: give 0", index);
  return ibv_gid_entry{.gid = seen().gid.gid(), .port_num = 1, .gid_type = IBV_GID_TYPE_IB};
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

Result<wire::Address> InfinibandPort::group_of(const wire::Address& gid) const {
  if (gid.bytes[0] != 0xff) return fail(EINVAL, "{} is not a multicast GID", to_text(gid));
  return gid;
}

cm::Path InfinibandPort::path_along(const cm::LidAddress& route, const wire::Address& gid) const {
  const Setup own = seen();
  return {own.gid, gid, 0, own.gid,
          cm::InfinibandPath{route, own.attributes.lid, own.pkeys.at(route.pkey_index),
                             own.attributes.active_mtu}};
}

// Only the way to the port itself is known without a record.
Result<cm::Path> InfinibandPort::path_to(const wire::Address& ip) const {
  if (ip.is_ipv4() || !ip.is_unicast())
    return fail(ENETUNREACH, "{} is no GID, which is the address of an InfiniBand port", to_text(ip));
  return path_along({owns(ip) ? attributes().lid : uint16_t{0}}, ip);
}

Result<cm::Path> InfinibandPort::path_back(const wire::Address& from) const {
  return path_along(cm::LidAddress::of(from), {});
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
  cm::Path path = path_along({lid, static_cast<uint16_t>(found - own.begin()),
                              static_cast<uint8_t>(be16toh(record.qosclass_sl) & 0xf)},
                             wire::Address::of(record.dgid));
  path.subnet->mtu = std::min(path.subnet->mtu, mtu);
  path.subnet->rate = record.rate & 0x3f;
  return path;
}

}  // namespace rdmapmd::mellanox
