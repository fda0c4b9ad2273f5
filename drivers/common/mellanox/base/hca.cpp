#include "common/mellanox/base/hca.h"

namespace rdmapmd::mellanox {

namespace {

// QP 0 and QP 1 of each port, and four that ConnectX pairs with them.
constexpr uint32_t kSpecialQps = 8;

}  // namespace

Hca::Hca(std::unique_ptr<pci::Device> device, Family kind, uint32_t queues,
         const std::function<Capabilities(const CapabilityPage&)>& read)
    : family(kind),
      chip(std::move(device), family),
      dma(*chip.device),
      commands(dma, family),
      firmware(dma, commands, family),
      can(read(firmware.page)),
      layout(can, queues),
      memory(dma, commands, layout),
      doorbells(dma.device.bar(2)),
      qps("QPs", can.qps.reserved, layout.qps.entries),
      srqs("SRQs", can.srqs.reserved, layout.srqs.entries),
      cqs("CQs", can.cqs.reserved, layout.cqs.entries),
      keys("keys", can.keys.reserved, layout.keys.entries),
      mtts("page table entries", can.mtts.reserved, layout.mtts.entries),
      pds("PDs", can.pds.reserved, can.pds.most),
      // The first that is not reserved is for SRQs that are in none.
      xrc_domains("XRC domains", can.xrc_domains.reserved + 1, can.xrc_domains.most),
      uars("doorbell pages", can.uars.reserved, can.uars.most),
      special_qps_(qps, kSpecialQps, kSpecialQps),
      own_pd_(pds) {
  provide_queues(layout.qps, 0, special_qps_.start() + kSpecialQps);
  provide_queues(layout.srqs, 0, can.srqs.reserved);
  provide_queues(layout.cqs, 0, can.cqs.reserved);
  provide_queues(layout.eqs, 0, layout.eqs.entries);
  memory.provide(layout.keys, 0, can.keys.reserved);
  memory.provide(layout.mtts, 0, can.mtts.reserved);
  memory.provide(layout.multicast, 0, layout.multicast.entries);
}

void Hca::provide_queues(const Table& table, uint64_t first, uint64_t count) {
  memory.provide(table, first, count);
  memory.provide(layout.control_of(table), first, count);
  if (&table != &layout.qps) return;
  for (const Table& more : {layout.aux, layout.alternate, layout.fetches}) memory.provide(more, first, count);
}

Command Hca::withdrawal(Opcode opcode, uint32_t number) const {
  if (family == Family::connectx) return {opcode, number, kNoAnswer};
  return {.opcode = opcode, .modifier = number, .answers = true};
}

}  // namespace rdmapmd::mellanox
