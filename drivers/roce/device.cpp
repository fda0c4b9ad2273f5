#include "roce/device.h"

#include "roce/xrc/handles.h"
#include "support/rollback.h"

#include <unistd.h>

namespace rdmapmd::roce {
namespace {

// This is a locally administered OUI, because some programs take 0 and 0xffffff to mean Linux's Soft-RoCE.
constexpr uint32_t kVendorId = 0x027264;
constexpr uint32_t kPartId = 1;
constexpr uint64_t kSendOps =
    kCommonSendOps | kWindowSendOps | IBV_QP_EX_WITH_ATOMIC_WRITE | RDMAPMD_QP_EX_WITH_FLUSH;

rdmapmd_device_info describe(const Medium::Properties& properties) {
  return {.size = sizeof(rdmapmd_device_info),
          .driver = properties.driver,
          .socket_id = properties.socket,
          .max_groups = properties.groups,
          .max_inline_data = config::kMaxInline,
          .transport = IBV_TRANSPORT_IB,
          .attr = {.fw_ver = RDMAPMD_VERSION,
                   .node_guid = properties.node_guid,
                   .sys_image_guid = properties.node_guid,
                   .max_mr_size = UINT64_MAX,
                   .page_size_cap = -static_cast<uint64_t>(getpagesize()),
                   .vendor_id = kVendorId,
                   .vendor_part_id = kPartId,
                   .max_qp = static_cast<int>(
                       config::kMaxQps * (properties.slots == config::kMaxGroups ? 1 : properties.slots)),
                   .max_qp_wr = config::kMaxQpWr,
                   .device_cap_flags =
                       IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_PORT_ACTIVE_EVENT |
                       IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_MEM_WINDOW |
                       IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_XRC,
                   .max_sge = config::kMaxSge,
                   .max_sge_rd = config::kMaxSge,
                   .max_cq = config::kMaxCqs,
                   .max_cqe = config::kMaxCqe,
                   .max_mr = Keys::kMaxRegions,
                   .max_pd = config::kMaxPds,
                   .max_qp_rd_atom = config::kMaxRdAtomic,
                   .max_res_rd_atom = config::kMaxRdAtomic * config::kMaxQps,
                   .max_qp_init_rd_atom = config::kMaxRdAtomic,
                   .atomic_cap = IBV_ATOMIC_HCA,  // atomics are global too, but UCX accepts only this
                   .max_mw = Keys::kMaxWindows,
                   .max_mcast_grp = config::kMaxMulticastGroups,
                   .max_mcast_qp_attach = config::kMaxMulticastQps,
                   .max_total_mcast_qp_attach = config::kMaxMulticastGroups * config::kMaxMulticastQps,
                   .max_ah = config::kMaxAddressHandles,
                   .max_srq = config::kMaxSrqs,
                   .max_srq_wr = config::kMaxSrqWr,
                   .max_srq_sge = config::kMaxSge,
                   .max_pkeys = 1,
                   .phys_port_cnt = 1},
          .send_ops = kSendOps};
}

}  // namespace

Device::Device(std::unique_ptr<Medium> opened)
    : rdmapmd::Device(describe(opened->properties)),
      medium(std::move(opened)),
      memory(medium->memory()),
      keys(*medium),
      slot_stats(medium->properties.slots),
      slots(medium->properties.slots) {}

Result<ibv_port_attr> Device::query_port(uint8_t /*number*/) {
  // The width and speed are nominal: programs use them only to rank devices.
  constexpr uint8_t kWidth4x = 2, kSpeedEdr = 32;
  ibv_port_attr port = ethernet_port(medium->up());
  port.active_mtu = medium->properties.path_mtu;
  port.max_msg_sz = config::kMaxMessageSize;
  port.active_width = kWidth4x;
  port.active_speed = kSpeedEdr;
  if (medium->properties.lid != 0) {
    port.lid = medium->properties.lid;  // for programs that name their peer by LID alone
    port.flags = 0;
  }
  return port;
}

Result<ibv_gid_entry> Device::query_gid(uint8_t /*number*/, uint32_t index) {
  auto entry = gid_entry(medium->properties.gids, index, IBV_GID_TYPE_ROCE_V2);
  if (entry) entry->ndev_ifindex = medium->properties.interface;
  return entry;
}

std::vector<rdmapmd_xstat> Device::xstats() {
  GroupStats of_peers;
  medium->count_direct_transfers(of_peers.link);
  std::vector<rdmapmd_xstat> all = sum_xstats(slot_stats, of_peers);
  all.push_back({"rx_drop_port_full", medium->missed()});
  const Medium::Errors errors = medium->errors();
  all.push_back({"rx_drop_port_error", errors.rx});
  all.push_back({"tx_drop_port_error", errors.tx});
  return all;
}

Made<rdmapmd::Group> Device::create_group() { return medium->create_group(*this); }

uint16_t Device::free_slot() const {
  return static_cast<uint16_t>(std::ranges::find(slots, 0U, &UseCount::count) - slots.begin());
}

Made<rdmapmd::Pd> Device::alloc_pd() { return std::make_unique<Pd>(*this, keys, *medium); }

Made<rdmapmd::Xrcd> Device::open_xrcd(const XrcdKey& key) {
  XrcTable& table = xrc_table();
  const auto domain = table.open_domain(key);
  RDMAPMD_TRY(domain);
  Rollback hold([&] { table.close(*domain); });
  auto xrcd = std::make_unique<Xrcd>(*this, table, *domain);
  hold.cancel();
  return xrcd;
}

Result<> Device::expect_faults() {
  keys.table().probe_sources();
  return {};
}

// The wait is bounded, because the caller may be an allocator that holds a lock which a group is waiting for.
void Device::quiesce() { keys.wait_for_groups(Activity::Deadline::clock::now() + std::chrono::seconds(1)); }

XrcTable& Device::xrc_table() {
  const std::scoped_lock lock(xrc_mutex_);
  if (!xrc_table_) attached_xrc_table_ = &xrc_table_.emplace(medium->directory);
  return *attached_xrc_table_;
}

}  // namespace rdmapmd::roce
