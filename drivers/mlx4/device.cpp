#include "mlx4/device.h"

#include <linux/pci_regs.h>

#include "common/sleep.h"
#include "mlx4/base/log.h"
#include "mlx4/group.h"
#include "mlx4/memory.h"
#include "mlx4/send_queue.h"
#include "mlx4/xrc.h"

namespace rdmapmd::mlx4 {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t kMellanoxOui = 0x0002c9;

// Of each of QPs and CQs, those that the driver takes for itself at most.
constexpr uint64_t kOwnQueues = 16;

ibv_device_attr limits_of(Adapter& adapter) {
  const Capabilities& can = adapter.hca.can;
  const Layout& layout = adapter.hca.layout;
  const auto number = [](uint64_t value) { return static_cast<int>(std::min<uint64_t>(value, INT_MAX)); };
  const int keys = number(layout.keys.entries - can.keys.reserved - 1);
  const int qps = number(layout.qps.entries - can.qps.reserved - kOwnQueues);
  const int sges = number(std::min({can.send_sges, can.receive_sges, 32U}));
  const int fetches_in = number(std::min(can.fetches_in, 1U << Layout::kLogFetches));
  const int groups = number(layout.multicast.entries / 2 - kOwnQueues);
  ibv_device_attr limits{.node_guid = guid_of(adapter.port.mac),
                         .sys_image_guid = guid_of(adapter.port.mac),
                         .max_mr_size = UINT64_MAX,
                         .page_size_cap = -uint64_t{pci::DmaBuffer::kPage},
                         .vendor_id = kMellanoxOui,
                         .vendor_part_id = adapter.hca.dma.device.read_config(PCI_DEVICE_ID, 2),
                         .hw_ver = adapter.hca.dma.device.read_config(PCI_REVISION_ID, 1),
                         .max_qp = qps,
                         .max_qp_wr = number(std::min(can.qp_entries, 1U << 15) - SendRing::headroom(kChunk)),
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
                         .max_mcast_qp_attach = Steering::kMostMembers,
                         .max_total_mcast_qp_attach = groups * int{Steering::kMostMembers},
                         .max_ah = INT_MAX,
                         .max_srq = number(layout.srqs.entries - can.srqs.reserved),
                         .max_srq_wr = number(std::min(can.srq_entries, 1U << 15) - 1),
                         .max_srq_sge = sges - 1,
                         .max_pkeys = 1,
                         .local_ca_ack_delay = can.ack_delay,
                         .phys_port_cnt = 1};
  adapter.hca.firmware.version.copy(limits.fw_ver, sizeof limits.fw_ver - 1);
  return limits;
}

rdmapmd_device_info describe(Adapter& adapter) {
  const Capabilities& can = adapter.hca.can;
  constexpr uint64_t kAtomics = IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
  return {.size = sizeof(rdmapmd_device_info),
          .driver = "mlx4",
          .socket_id = adapter.hca.dma.device.socket(),
          .max_groups = static_cast<uint32_t>(adapter.inboxes.size()),
          .max_inline_data = SendQueue::inline_room(IBV_QPT_UD, can.send_size),
          .transport = IBV_TRANSPORT_IB,
          .attr = limits_of(adapter),
          .send_ops = (kUsualSendOps & ~(can.atomics ? 0 : kAtomics)) | (can.windows ? kWindowSendOps : 0)};
}

}  // namespace

Adapter::Adapter(std::unique_ptr<pci::Device> device, const Settings& settings)
    : uses_blue_flame(settings.blue_flame != 0),
      hca(std::move(device), settings.queues, settings.cqe_size == 64),
      inboxes(make_sleepers<Inbox>(hca.dma.device, settings.groups)),
      router(hca),
      domain(hca),
      port(hca, settings.port),
      steering(hca),
      services(hca, port, domain, router, steering, inboxes),
      qps_by_index(hca.layout.qps.entries),
      xrc_srqs(hca.layout.srqs.entries) {
  if (!pci::wait_until(10s, [this] { return port.status().up; }))
    kLog(RTE_LOG_WARNING,
         "port {} has no link: check its cable, or choose the other with port=", port.number);
}

Device::Device(std::unique_ptr<Adapter> opened)
    : rdmapmd::Device(describe(*opened)), adapter(std::move(opened)) {}

Result<ibv_port_attr> Device::query_port(uint8_t /*number*/) {
  const Port::Status status = adapter->port.status();
  ibv_port_attr port = ethernet_port(status.up);
  port.max_mtu = status.most_mtu;
  port.active_mtu = adapter->port.path_mtu;
  port.max_msg_sz = 1U << adapter->hca.can.log_message;
  port.active_width = status.width;
  port.active_speed = status.speed;
  return port;
}

Result<ibv_gid_entry> Device::query_gid(uint8_t /*number*/, uint32_t index) {
  return gid_entry(adapter->port.settings.gids(), index,
                   adapter->port.speaks_v2() ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1);
}

std::vector<rdmapmd_xstat> Device::xstats() {
  constexpr uint8_t kTransportErrors = 2;
  Commands& commands = adapter->hca.commands;
  if (adapter->hca.can.counters && !commands.has_given_up()) {
    traffic_ = commands.ask<decltype(traffic_)>({Opcode::QUERY_IF_STAT, adapter->port.number - 1U});
    diagnostics_ = commands.ask<decltype(diagnostics_)>({Opcode::DIAG_RPRT, 0, kTransportErrors});
  }
  const auto diagnostic = [this](size_t offset) { return uint64_t{diagnostics_.at(offset / sizeof(Be32))}; };
  return {{"rx_frames", traffic_[2]},
          {"rx_bytes", traffic_[3]},
          {"tx_frames", traffic_[4]},
          {"tx_bytes", traffic_[5]},
          {"tx_rnr_naks", diagnostic(0x68)},
          {"rx_rnr_naks", diagnostic(0x6c)},
          {"tx_sequence_naks", diagnostic(0x100)},
          {"rx_sequence_naks", diagnostic(0x104)},
          {"srq_pool_empty", adapter->empty_pools}};
}

Made<rdmapmd::Group> Device::create_group() {
  const auto vacant =
      std::ranges::find(adapter->inboxes, 0U, [](const Inbox& inbox) { return inbox.readers.count(); });
  return std::make_unique<Group>(*this, static_cast<uint32_t>(vacant - adapter->inboxes.begin()));
}

Made<rdmapmd::Pd> Device::alloc_pd() { return std::make_unique<Pd>(*this); }

Made<rdmapmd::Xrcd> Device::open_xrcd(const DomainKey& key) { return Xrcd::open(*this, key); }

Made<rdmapmd::Device> open(std::unique_ptr<pci::Device> card, Devargs& devargs) {
  auto settings = Settings::read(devargs);
  RDMAPMD_TRY(settings);
  return std::make_unique<Device>(std::make_unique<Adapter>(std::move(card), *settings));
}

}  // namespace rdmapmd::mlx4
