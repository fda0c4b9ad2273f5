#include "mlx4/group.h"

#include "mlx4/cq.h"
#include "mlx4/send_queue.h"

namespace rdmapmd::mlx4 {

Made<rdmapmd::Cq> Group::create_cq(rdmapmd_cq_init& init) { return std::make_unique<Cq>(*this, init); }

std::unique_ptr<mellanox::SendQueue> Group::make_send_queue(mellanox::HwQp& qp, const rdmapmd_qp_init& init) {
  return std::make_unique<SendQueue>(*this, static_cast<HwQp&>(qp), init,
                                     mlx4_adapter.uses_blue_flame ? &next_blue_flame_buffer_ : nullptr);
}

}  // namespace rdmapmd::mlx4
