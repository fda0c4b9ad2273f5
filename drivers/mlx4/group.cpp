#include "mlx4/group.h"

#include "mlx4/cq.h"
#include "mlx4/send_queue.h"
#include "mlx4/xrc.h"

namespace rdmapmd::mlx4 {

Made<rdmapmd::Cq> Group::create_cq(rdmapmd_cq_init& init) { return std::make_unique<Cq>(*this, init); }

Made<rdmapmd::Srq> Group::create_srq(rdmapmd_srq_init& init) {
  if (init.type != IBV_SRQT_XRC) return mellanox::Group::create_srq(init);
  const auto domain = static_cast<uint32_t>(static_cast<const Xrcd*>(init.xrcd)->domain->number.start());
  xrc_srqs.resize(adapter.hca.profile.srqs.entries);
  return std::make_unique<mellanox::Srq>(*this, init, domain);
}

Made<rdmapmd::Qp> Group::create_qp(rdmapmd_qp_init& init) {
  return init.type == IBV_QPT_XRC_RECV ? XrcTargetHandle::open(*this, init, std::nullopt)
                                       : mellanox::Group::create_qp(init);
}

Made<rdmapmd::Qp> Group::open_qp(const rdmapmd_qp_init& init, uint32_t number) {
  return XrcTargetHandle::open(*this, init, number);
}

std::unique_ptr<mellanox::SendQueue> Group::make_send_queue(mellanox::HwQp& qp, const rdmapmd_qp_init& init) {
  return std::make_unique<SendQueue>(*this, static_cast<HwQp&>(qp), init,
                                     mlx4_adapter.uses_blue_flame ? &next_blue_flame_buffer_ : nullptr);
}

// The XRC target QPs go first, because a CM MAD must not overtake the transition of its QP.
void Group::resume() {
  XrcTarget::resume_all(mlx4_adapter);
  mellanox::Group::resume();
}

}  // namespace rdmapmd::mlx4
