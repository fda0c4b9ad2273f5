#pragma once

#include "common/mellanox/group.h"
#include "common/mellanox/hcr/adapter.h"
#include "common/mellanox/hcr/cq.h"

namespace rdmapmd::mellanox {

// A poll group of mlx4 or mthca, which makes their queues.
class HcrGroup : public Group {
 public:
  std::unique_ptr<HwQp> make_hw_qp(rdmapmd_qp_init& init) final;
  std::unique_ptr<HwSrq> make_hw_srq(const HwSrq::Attr& attr) final;
  std::unique_ptr<HcrCq> make_hw_cq(uint32_t entries);

 protected:
  HcrGroup(Device& owner, uint32_t slot);

 private:
  [[nodiscard]] uint32_t uar() const;

  HcrAdapter& hcr_adapter_;
};

}  // namespace rdmapmd::mellanox
