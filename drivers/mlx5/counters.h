#pragma once

#include "mlx5/adapter.h"

namespace rdmapmd::mlx5 {

// The card's counters, since the device was opened. A counter that the firmware lacks stays at zero.
class Counters {
 public:
  explicit Counters(Adapter& adapter);

  // After the device has failed, it returns the last values.
  std::vector<rdmapmd_xstat> read();

 private:
  // The vport's packets and bytes, received and sent. They do not start at zero when the device is opened.
  using Traffic = std::array<uint64_t, 4>;

  [[nodiscard]] Traffic query_traffic() const;

  Adapter& adapter_;
  const Traffic at_open_;
  Traffic traffic_;
  Mailbox<0x100> q_counters_;
};

}  // namespace rdmapmd::mlx5
