#pragma once

#include "common/mellanox/hcr/adapter.h"
#include "mlx4/base/port.h"

namespace rdmapmd::mlx4 {

// The devargs. doc/mlx4.md describes them.
struct Settings : HcrSettings {
  static Result<Settings> read(Devargs& devargs);

  std::optional<bool> infiniband;  // if unset, defaults_to_infiniband() decides
  RoceSettings ethernet;
  uint32_t cqe_size = 64;
  uint32_t blue_flame = 0;
};

}  // namespace rdmapmd::mlx4
