#include "common/mellanox/device.h"

#include <linux/pci_regs.h>

#include "common/mellanox/memory.h"
#include "common/mellanox/send_queue.h"

namespace rdmapmd::mellanox {
namespace {

constexpr uint32_t kMellanoxOui = 0x0002c9;

// Of each of QPs and CQs, those that the driver takes for itself at most.
constexpr uint64_t kOwnQueues = 16;

ibv_device_attr limits_of(Adapter& adapter) {
  const Capabilities& can = adapter.hca.can;
  const Layout& layout = adapter.hca.layout;
  const auto number = [](uint64_t value) { return static_cast<int>(std::min<uint64_t>(value, INT_MAX)); };
  const int keys = number(layout.keys.entries - can.keys.reserved - 1);
  const int qps = number(layout.qps.entries - can.qps.reserved - kOwnQueues);
  const int sges = number(std::min({can.send_sges, can.receive_sges, (can.send_size - kLeastRequest) / 16,
                                    (512 - can.receive_header) / 16}));
  const int fetches_in = number(std::min(can.fetches_in, 1U << Layout::kLogFetches));
  const int members = number(adapter.steering.most_members);
  const int groups = number(layout.multicast.entries / 2 - kOwnQueues);
  ibv_device_attr limits{
      .node_guid = adapter.port->node_guid(),
      .sys_image_guid = adapter.port->node_guid(),
      .max_mr_size = UINT64_MAX,
      .page_size_cap = -uint64_t{pci::DmaBuffer::kPage},
      .vendor_id = kMellanoxOui,
      .vendor_part_id = adapter.hca.dma.device.read_config(PCI_DEVICE_ID, 2),
      .hw_ver = adapter.hca.dma.device.read_config(PCI_REVISION_ID, 1),
      .max_qp = qps,
      .max_qp_wr = number(std::min(can.qp_entries, 1U << 15) - headroom(can, kLeastRequest)),
      .device_cap_flags = IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_PORT_ACTIVE_EVENT |
                          IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_CURR_QP_STATE_MOD |
                          (can.xrc ? unsigned{IBV_DEVICE_XRC} : 0) |
                          (can.windows ? unsigned{IBV_DEVICE_MEM_WINDOW} : 0) |
                          (can.windows_2b ? unsigned{IBV_DEVICE_MEM_WINDOW_TYPE_2B} : 0),
      .max_sge = sges,
      .max_sge_rd = std::min(sges, 30),
      .max_cq = number(layout.cqs.entries - can.cqs.reserved - kOwnQueues),
      .max_cqe = number(can.cq_entries - 1),
      .max_mr = keys,
      .max_pd = number(can.pds.most - can.pds.reserved - 1),
      .max_qp_rd_atom = fetches_in,
      .max_res_rd_atom = fetches_in * qps,
      .max_qp_init_rd_atom = number(std::min(can.fetches_out, 128U)),
      .atomic_cap = can.atomics ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE,
      .max_mw = can.windows ? keys : 0,
      .max_mcast_grp = groups,
      .max_mcast_qp_attach = members,
      .max_total_mcast_qp_attach = groups * members,
      .max_ah = INT_MAX,
      .max_srq = number(layout.srqs.entries - can.srqs.reserved),
      .max_srq_wr = number(std::min(can.srq_entries, 1U << 15) - 1),
      .max_srq_sge = std::min(sges, 31),
      .max_pkeys = static_cast<uint16_t>(adapter.port->pkeys().size()),
      .local_ca_ack_delay = can.ack_delay,
      .phys_port_cnt = 1};
  adapter.hca.firmware.version().copy(limits.fw_ver, sizeof limits.fw_ver - 1);
  return limits;
}

rdmapmd_device_info describe(Adapter& adapter, const char* driver) {
  const Capabilities& can = adapter.hca.can;
  constexpr uint64_t kAtomics = IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
  return {.size = sizeof(rdmapmd_device_info),
          .driver = driver,
          .socket_id = adapter.hca.dma.device.socket(),
          .max_groups = static_cast<uint32_t>(adapter.inboxes.size()),
          .max_inline_data = SendQueue::inline_room(can, IBV_QPT_UD, can.send_size),
          .transport = IBV_TRANSPORT_IB,
          .attr = limits_of(adapter),
          .send_ops = (kCommonSendOps & ~(can.atomics ? 0 : kAtomics)) | (can.windows ? kWindowSendOps : 0)};
}

}  // namespace

Device::Device(std::unique_ptr<Adapter> opened, const char* driver)
    : rdmapmd::Device(describe(*opened, driver)), adapter(std::move(opened)) {}

uint32_t Device::vacant_slot() const {
  const auto vacant =
      std::ranges::find(adapter->inboxes, 0U, [](const Inbox& inbox) { return inbox.readers.count(); });
  return static_cast<uint32_t>(vacant - adapter->inboxes.begin());
}

Made<rdmapmd::Pd> Device::alloc_pd() { return std::make_unique<Pd>(*this); }

}  // namespace rdmapmd::mellanox
