#include "common/mellanox/device.h"

#include <linux/pci_regs.h>

#include "common/mellanox/memory.h"
#include "common/mellanox/xrc.h"

namespace rdmapmd::mellanox {

rdmapmd_device_info Device::info_of(const Adapter& adapter, const Description& own) {
  constexpr uint32_t kMellanoxOui = 0x0002c9;
  constexpr uint64_t kAtomicOps = IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
  ibv_device_attr attr = own.attr;
  attr.node_guid = attr.sys_image_guid = adapter.port->node_guid();
  attr.max_mr_size = UINT64_MAX;
  attr.page_size_cap = -uint64_t{pci::DmaBuffer::kPage};
  attr.vendor_id = kMellanoxOui;
  attr.vendor_part_id = adapter.dma.device.read_config(PCI_DEVICE_ID, 2);
  attr.hw_ver = adapter.dma.device.read_config(PCI_REVISION_ID, 1);
  attr.device_cap_flags |= IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_PORT_ACTIVE_EVENT |
                           IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_CURR_QP_STATE_MOD;
  attr.max_ah = INT_MAX;
  attr.max_pkeys = static_cast<uint16_t>(adapter.port->pkeys().size());
  attr.phys_port_cnt = 1;
  return {.size = sizeof(rdmapmd_device_info),
          .driver = own.driver,
          .socket_id = adapter.dma.device.socket(),
          .max_groups = static_cast<uint32_t>(adapter.event_queues.size()),
          .max_inline_data = own.max_inline_data,
          .transport = IBV_TRANSPORT_IB,
          .attr = attr,
          .send_ops = (kCommonSendOps & ~(attr.atomic_cap != IBV_ATOMIC_NONE ? 0 : kAtomicOps)) |
                      (attr.max_mw != 0 ? kWindowSendOps : 0)};
}

uint32_t Device::free_slot() const {
  const auto unused_queue =
      std::ranges::find(adapter->event_queues, 0U,
                        [](const GroupEventQueue& event_queue) { return event_queue.readers.count(); });
  return static_cast<uint32_t>(unused_queue - adapter->event_queues.begin());
}

Made<rdmapmd::Pd> Device::alloc_pd() { return std::make_unique<Pd>(*this); }

Made<rdmapmd::Xrcd> Device::open_xrcd(const XrcdKey& key) { return Xrcd::open(*this, key); }

}  // namespace rdmapmd::mellanox
