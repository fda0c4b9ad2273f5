#pragma once

#include <list>

#include "common/mellanox/adapter.h"
#include "common/mellanox/srq.h"
#include "mlx4/settings.h"

namespace rdmapmd::mlx4 {

class Target;
struct Domain;

class Adapter final : public mellanox::Adapter {
 public:
  Adapter(std::unique_ptr<pci::Device> device, const Settings& settings);

  std::unique_ptr<mellanox::QueuePair> make_queue_pair(const mellanox::QueuePair::Ties& ties) override;
  [[nodiscard]] DatagramSegment segment_for(const ibv_ah_attr& address, uint32_t pd) const override;

  Hca& card = static_cast<Hca&>(hca);
  const bool uses_blue_flame;

  // Under the device's mutex.
  std::map<DomainKey::Inode, std::weak_ptr<Domain>> xrc_domains;
  std::mutex waiting_mutex;
  std::list<std::weak_ptr<Target>> waiting_targets;
};

}  // namespace rdmapmd::mlx4
