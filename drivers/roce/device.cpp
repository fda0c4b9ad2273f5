#include "roce/device.h"

#include <unistd.h>

#include <algorithm>

#include "roce/group.h"
#include "roce/log.h"

namespace rdmapmd::roce {
namespace {

// A locally administered OUI: some programs take 0 and 0xffffff for Linux's Soft-RoCE.
constexpr uint32_t kVendorId = 0x027264;
constexpr uint32_t kPartId = 1;

// The EUI-64 of a MAC address.
__be64 guid_of(const wire::Mac& mac) {
  return std::bit_cast<__be64>(std::array<uint8_t, 8>{static_cast<uint8_t>(mac[0] ^ 2), mac[1], mac[2], 0xff,
                                                      0xfe, mac[3], mac[4], mac[5]});
}

rdmapmd_device_info describe(const Settings& settings, const Port& port) {
  return {.size = sizeof(rdmapmd_device_info),
          .driver = "roce",
          .socket_id = port.socket(),
          .max_groups = settings.groups,
          .max_inline_data = config::kMaxInline,
          .transport = IBV_TRANSPORT_IB,
          .attr = {.fw_ver = RDMAPMD_VERSION,
                   .node_guid = guid_of(port.station().mac),
                   .sys_image_guid = guid_of(port.station().mac),
                   .max_mr_size = UINT64_MAX,
                   .page_size_cap = -static_cast<uint64_t>(getpagesize()),
                   .vendor_id = kVendorId,
                   .vendor_part_id = kPartId,
                   .max_qp = static_cast<int>(config::kMaxQps * settings.groups),
                   .max_qp_wr = config::kMaxQpEntries,
                   .device_cap_flags = IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_SRQ_RESIZE |
                                       IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID,
                   .max_sge = config::kMaxSge,
                   .max_sge_rd = config::kMaxSge,
                   .max_cq = config::kMaxCqs,
                   .max_cqe = config::kMaxCqEntries,
                   .max_mr = Keys::kMaxRegions,
                   .max_pd = config::kMaxPds,
                   .max_qp_rd_atom = config::kMaxFetches,
                   .max_res_rd_atom = config::kMaxFetches * config::kMaxQps,
                   .max_qp_init_rd_atom = config::kMaxFetches,
                   .atomic_cap = IBV_ATOMIC_GLOB,
                   .max_srq = config::kMaxSrqs,
                   .max_srq_wr = config::kMaxSrqEntries,
                   .max_srq_sge = config::kMaxSge,
                   .max_pkeys = 1,
                   .phys_port_cnt = 1}};
}

}  // namespace

Made<rdmapmd::Device> Device::open(Devargs& devargs) {
  auto settings = Settings::parse(devargs);
  RDMAPMD_TRY(settings);
  RDMAPMD_TRY(Keys::check_kernel());
  auto port = Port::open(*settings);
  RDMAPMD_TRY(port);
  kLog(RTE_LOG_INFO, "{} on port {}, path MTU {}, ICRC by {}", to_text(settings->ip), settings->port,
       128U << (*port)->path_mtu(), settings->icrc->name);
  return std::make_unique<Device>(*settings, std::move(*port));
}

Device::Device(const Settings& chosen, std::unique_ptr<Port> opened)
    : rdmapmd::Device(describe(chosen, *opened)),
      settings(chosen),
      port(std::move(opened)),
      memory(port->socket()),
      keys(memory, settings.groups),
      stats_of_slot(settings.groups),
      slots(settings.groups) {}

Result<ibv_port_attr> Device::query_port(uint8_t /*number*/) {
  constexpr uint8_t kPhysicalDisabled = 3;
  constexpr uint8_t kPhysicalUp = 5;
  const bool up = port->link().link_status == RTE_ETH_LINK_UP;
  return ibv_port_attr{.state = up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
                       .max_mtu = IBV_MTU_4096,
                       .active_mtu = port->path_mtu(),
                       .gid_tbl_len = 1,
                       .max_msg_sz = config::kMaxMessageSize,
                       .pkey_tbl_len = 1,
                       .max_vl_num = 1,
                       .phys_state = up ? kPhysicalUp : kPhysicalDisabled,
                       .link_layer = IBV_LINK_LAYER_ETHERNET,
                       .flags = IBV_QPF_GRH_REQUIRED};
}

Result<ibv_gid_entry> Device::query_gid(uint8_t number, uint32_t index) {
  if (index != 0) return fail(EINVAL, "the GID index is {}: this device has only GID 0", index);
  return ibv_gid_entry{.gid = gid_of(settings.ip), .port_num = number, .gid_type = IBV_GID_TYPE_ROCE_V2};
}

std::vector<rdmapmd_xstat> Device::xstats() {
  std::vector<rdmapmd_xstat> all = sum_of(stats_of_slot);
  all.push_back({"rx_drop_port_full", port->missed()});
  return all;
}

Made<rdmapmd::Group> Device::create_group() {
  const auto slot = std::ranges::find(slots, 0U, &Usage::count) - slots.begin();
  return std::make_unique<Group>(*this, static_cast<uint16_t>(slot));
}

Made<rdmapmd::Pd> Device::alloc_pd() { return std::make_unique<Pd>(*this, keys); }

ibv_gid gid_of(wire::Ipv4Address address) {
  ibv_gid gid{};
  view<Be16>(&gid.raw[10]) = 0xffff;
  view<Be32>(&gid.raw[12]) = address;
  return gid;
}

}  // namespace rdmapmd::roce
