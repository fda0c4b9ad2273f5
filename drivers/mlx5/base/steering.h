#pragma once

#include "mlx5/base/hca.h"
#include "wire/address.h"

namespace rdmapmd::mlx5 {

// Sends the frames for some MAC addresses to a TIR. The HCA takes RoCE packets first, and drops any other
// frame that matches no flow table entry. This is the root flow table for NIC receive, with one flow group
// and an entry for each address (Linux's fs_cmd.c).
class Steering : NonMovable {
 public:
  Steering(Hca& hca, uint32_t tir, std::span<const wire::Mac> macs);

 private:
  using Pair = CommandPair<0x40>;

  // A command on the table.
  template <size_t kSize>
  [[nodiscard]] Mailbox<kSize> on_table(Op opcode) const;
  Pair create_group(Hca& hca, size_t entries) const;

  const Pair table_, group_;
  std::deque<Pair> entries_;
};

}  // namespace rdmapmd::mlx5
