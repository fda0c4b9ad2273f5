#include "common/mellanox/hcr/limits.h"

namespace rdmapmd::mellanox {
namespace {

// The driver uses at most this many QPs, CQs and multicast groups itself.
constexpr uint64_t kDriverQueues = 16;

ibv_device_attr device_attr_of(HcrAdapter& adapter) {
  const Capabilities& caps = adapter.hca.caps;
  const IcmProfile& profile = adapter.hca.profile;
  const auto number = [](uint64_t value) { return static_cast<int>(std::min<uint64_t>(value, INT_MAX)); };
  const int mpts = number(profile.mpts.entries - caps.mpts.reserved - 1);
  const int qps = number(profile.qps.entries - caps.qps.reserved - kDriverQueues);
  const int sges =
      number(std::min({caps.max_sq_sges, caps.max_rq_sges, (caps.max_send_wqe_size - kMinSendWqeSize) / 16,
                       (caps.max_recv_wqe_size - caps.recv_wqe_header) / 16}));
  const int max_dest_rd_atom = number(std::min(caps.max_dest_rd_atom, 1U << IcmProfile::kLogRdmarcPerQp));
  const int members = number(adapter.mcg.max_qps_per_mgm);
  const int groups = number(profile.mcg.entries / 2 - kDriverQueues);
  ibv_device_attr limits{
      .max_qp = qps,
      .max_qp_wr = number(std::min(caps.max_wqes, 1U << 15) - sq_headroom(caps, kMinSendWqeSize)),
      .device_cap_flags =
          (caps.xrc ? unsigned{IBV_DEVICE_XRC} : 0) |
          (caps.windows ? unsigned{IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_MGT_EXTENSIONS} : 0) |
          (caps.windows_2b ? unsigned{IBV_DEVICE_MEM_WINDOW_TYPE_2B} : 0),
      .max_sge = sges,
      .max_sge_rd = std::min(sges, 30),
      .max_cq = number(profile.cqs.entries - caps.cqs.reserved - kDriverQueues),
      .max_cqe = number(caps.max_cqes - 1),
      .max_mr = mpts,
      .max_pd = number(caps.pds.max - caps.pds.reserved - 1),
      .max_qp_rd_atom = max_dest_rd_atom,
      .max_res_rd_atom = max_dest_rd_atom * qps,
      .max_qp_init_rd_atom = number(std::min(caps.max_init_rd_atom, 128U)),
      .atomic_cap = caps.atomics ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE,
      .max_mw = caps.windows ? mpts : 0,
      .max_mcast_grp = groups,
      .max_mcast_qp_attach = members,
      .max_total_mcast_qp_attach = groups * members,
      .max_srq = number(profile.srqs.entries - caps.srqs.reserved),
      .max_srq_wr = number(std::min(caps.max_srq_wqes, 1U << 15) - 1),
      .max_srq_sge = std::min(sges, number(caps.max_recv_wqe_size / 16 - 1)),
      .local_ca_ack_delay = caps.ack_delay};
  adapter.hca.firmware.version().copy(limits.fw_ver, sizeof limits.fw_ver - 1);
  return limits;
}

}  // namespace

Device::Description describe(HcrAdapter& adapter) {
  const Capabilities& caps = adapter.hca.caps;
  return {adapter.hca.family == Family::connectx ? "mlx4" : "mthca", device_attr_of(adapter),
          max_inline_for(caps, IBV_QPT_UD, caps.max_send_wqe_size)};
}

}  // namespace rdmapmd::mellanox
