#include "mlx5/probe.h"

#include "mlx5/counters.h"
#include "mlx5/group.h"
#include "mlx5/send_queue.h"

namespace rdmapmd::mlx5 {
namespace {

// An SQ of `max_qp_wr` WRs takes WQEs of up to four blocks, which is enough for any opcode with one SGE.
mellanox::Device::Description describe(const Adapter& adapter) {
  const Capabilities& caps = adapter.hca.caps;
  const auto number = [](uint64_t value) { return static_cast<int>(std::min<uint64_t>(value, INT_MAX)); };
  const auto usable = [&](uint32_t all) { return number(all - std::min(all, Adapter::kDriverObjects)); };
  const uint32_t wqe_room = caps.max_send_wqe_size - SendQueue::headers_size(IBV_QPT_UD);
  const int qps = usable(adapter.limits.qps), sges = number(std::min(wqe_room, caps.max_recv_wqe_size) / 16);
  ibv_device_attr limits{
      .max_qp = qps,
      .max_qp_wr = number(caps.max_qp_entries / 4),
      .device_cap_flags = (caps.xrc ? unsigned{IBV_DEVICE_XRC} : 0) |
                          (caps.windows ? unsigned{IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
                                                   IBV_DEVICE_MEM_MGT_EXTENSIONS}
                                        : 0),
      .max_sge = sges,
      .max_sge_rd = std::min(sges, 30),
      .max_cq = usable(std::min(adapter.limits.qps, caps.max_cqs)),
      .max_cqe = number(caps.max_cq_entries - 1),
      .max_mr = usable(caps.max_mkeys),
      .max_pd = usable(caps.max_pds),
      .max_qp_rd_atom = number(caps.max_dest_rd_atom),
      .max_res_rd_atom = number(caps.max_dest_rd_atom) * qps,
      .max_qp_init_rd_atom = number(caps.max_init_rd_atom),
      .atomic_cap = caps.atomics ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE,
      .max_mw = caps.windows ? usable(caps.max_mkeys) : 0,
      .max_mcast_grp = number(std::min(caps.max_mcgs, caps.max_multicast_macs - 2)),
      .max_mcast_qp_attach = number(caps.max_qps_per_mcg),
      .max_srq = usable(adapter.limits.srqs),
      .max_srq_wr = number(caps.max_srq_entries - 1),
      .max_srq_sge = std::min(sges, number(caps.max_recv_wqe_size / 16 - 1)),
      .local_ca_ack_delay = caps.ack_delay};
  limits.max_total_mcast_qp_attach =
      number(uint64_t{caps.max_qps_per_mcg} * static_cast<uint64_t>(limits.max_mcast_grp));
  adapter.hca.firmware_version().copy(limits.fw_ver, sizeof limits.fw_ver - 1);
  return {"mlx5", limits, wqe_room - uint32_t{sizeof(Be32)}};
}

class Device final : public mellanox::Device {
 public:
  explicit Device(std::unique_ptr<Adapter> opened)
      : mellanox::Device(std::move(opened), describe), counters_(static_cast<Adapter&>(*adapter)) {}

  std::vector<rdmapmd_xstat> xstats() override { return counters_.read(); }
  Made<rdmapmd::Group> create_group() override { return std::make_unique<Group>(*this, free_slot()); }

 private:
  Counters counters_;
};

}  // namespace

Made<rdmapmd::Device> probe(std::unique_ptr<pci::Device> card, Devargs& devargs) {
  auto settings = Settings::read(devargs);
  RDMAPMD_TRY(settings);
  auto hca = std::make_unique<Hca>(std::move(card), settings->queues, devargs.name());
  return std::make_unique<Device>(std::make_unique<Adapter>(std::move(hca), *settings));
}

}  // namespace rdmapmd::mlx5
