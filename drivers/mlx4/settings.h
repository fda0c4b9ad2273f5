#pragma once

#include "mlx4/base/port.h"

namespace rdmapmd::mlx4 {

// The devargs. doc/mlx4.md describes them.
struct Settings {
  static Result<Settings> read(Devargs& devargs);

  PortSettings port;
  uint32_t groups = 8;
  uint32_t queues = 16384;
  uint32_t cqe_size = 64;
  uint32_t blue_flame = 0;
};

}  // namespace rdmapmd::mlx4
