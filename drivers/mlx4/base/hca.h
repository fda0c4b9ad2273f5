// A running card. Its members are the steps of bring-up, in order, and unwind as the steps of shutdown.
#pragma once

#include "mlx4/base/chip.h"
#include "mlx4/base/context_memory.h"

namespace rdmapmd::mlx4 {

using Number = RangePool::Range;

class Hca : Pinned {
 public:
  static constexpr size_t kUarSize = 4096;

  // `wide_cqes` is a wish for completions of 64 bytes.
  Hca(std::unique_ptr<pci::Device> device, uint32_t queues, bool wide_cqes);

  // Gives context memory to some QPs, SRQs, CQs or EQs.
  void provide_queues(const Table& table, uint64_t first, uint64_t count = 1);

  Chip chip;
  pci::DmaSpace dma;
  Commands commands;
  const Firmware firmware;
  const Capabilities& can = firmware.capabilities;
  const uint32_t cqe_size;
  const Layout layout;
  ContextMemory memory;
  pci::Bar& doorbells;

 private:
  void provide_reserved_entries();
  Lease initialize();
  [[nodiscard]] std::pair<uint32_t, uint32_t> own_eqs();

  Lease running_;

 public:
  RangePool qps, srqs, cqs, eqs{"event queues"}, keys, mtts, pds, xrc_domains, uars;
  // QP 0 and QP 1 of each port, and four that the firmware pairs with them.
  const Number special_qps;
};

}  // namespace rdmapmd::mlx4
