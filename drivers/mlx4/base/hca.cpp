#include "mlx4/base/hca.h"

#include "mlx4/base/contexts.h"

namespace rdmapmd::mlx4 {
namespace {

constexpr uint32_t kSpecialQps = 8;
// The doorbells of EQs lie in the UARs before this one, four in each.
constexpr uint32_t kFirstUar = 128, kEqsInUar = 4;
// A CQ names its EQ in one byte.
constexpr uint32_t kNamedEqs = 256;

struct Parameters {
  static constexpr uint8_t kVersion = 2, kLinesOf64Bytes = 0x50, kSteerUnicast = 8, kWindows = 0x80,
                           kSystemEqs = 0x1f;
  static constexpr uint32_t kCheckDatagramPort = 1, kCounters = 1 << 4, kWideCqes = 1 << 30;

  uint8_t version;
  Unused<13> unused0;
  uint8_t cache_line;
  Unused<5> unused1;
  Be32 flags;
  Unused<24> unused2;
  Be64 qps;  // in this and the like, the low five bits are the log of the size
  Unused<16> unused3;
  Be64 srqs, cqs;
  Be32 entry_sizes;
  Unused<4> unused4;
  Be64 alternate;
  Unused<8> unused5;
  Be64 aux;
  Unused<8> unused6;
  Be64 eqs;
  Be32 system_eqs;
  Unused<4> unused7;
  Be64 fetches;
  Unused<40> unused8;
  Be64 multicast;
  Unused<8> unused9;
  Be32 log_multicast_entry_size, log_multicast_buckets;
  uint8_t steering;
  Unused<2> unused10;
  uint8_t log_multicast_entries;
  Unused<20> unused11;
  Be64 keys;
  uint8_t windows;
  Unused<2> unused12;
  uint8_t log_keys;
  Unused<4> unused13;
  Be64 mtts, control;
  Unused<26> unused14;
  uint8_t log_uars;
};
static_assert(offsetof(Parameters, eqs) == 0x80 && offsetof(Parameters, keys) == 0xf0 &&
              offsetof(Parameters, log_uars) == 0x12a);

uint64_t base_and_size(const Table& table) { return table.base | log2_of(table.entries); }

}  // namespace

Hca::Hca(std::unique_ptr<pci::Device> device, uint32_t queues, bool wide_cqes)
    : chip(std::move(device)),
      dma(*chip.device),
      commands(dma),
      firmware(dma, commands),
      cqe_size(wide_cqes && can.wide_cqes ? 64 : 32),
      layout(can, queues),
      memory(dma, commands, layout),
      doorbells(dma.device.bar(2)),
      running_(initialize()),
      qps("QPs", can.qps.reserved, layout.qps.entries),
      srqs("SRQs", can.srqs.reserved, layout.srqs.entries),
      cqs("CQs", can.cqs.reserved, layout.cqs.entries),
      keys("keys", can.keys.reserved, layout.keys.entries),
      mtts("page table entries", can.mtts.reserved, layout.mtts.entries),
      pds("PDs", can.pds.reserved, can.pds.most),
      // The first that is not reserved is for SRQs that are in none.
      xrc_domains("XRC domains", can.xrc_domains.reserved + 1, can.xrc_domains.most),
      uars("doorbell pages", std::max(kFirstUar, can.uars.reserved), can.uars.most),
      special_qps(qps, kSpecialQps, kSpecialQps) {
  const auto [first, end] = own_eqs();
  eqs.add(first, std::min(end, kNamedEqs));
  provide_queues(layout.qps, special_qps.start(), kSpecialQps);
  commands.run({Opcode::CONF_SPECIAL_QP, static_cast<uint32_t>(special_qps.start())});
}

void Hca::provide_queues(const Table& table, uint64_t first, uint64_t count) {
  memory.provide(table, first, count);
  memory.provide(layout.control_of(table), first, count);
  if (&table != &layout.qps) return;
  for (const Table& more : {layout.aux, layout.alternate, layout.fetches}) memory.provide(more, first, count);
}

void Hca::provide_reserved_entries() {
  provide_queues(layout.qps, 0, can.qps.reserved);
  provide_queues(layout.srqs, 0, can.srqs.reserved);
  provide_queues(layout.cqs, 0, can.cqs.reserved);
  provide_queues(layout.eqs, 0, layout.eqs.entries);
  memory.provide(layout.keys, 0, can.keys.reserved);
  memory.provide(layout.mtts, 0, can.mtts.reserved);
  memory.provide(layout.multicast, 0, layout.multicast.entries);
}

Lease Hca::initialize() {
  provide_reserved_entries();
  const Parameters parameters{
      .version = Parameters::kVersion,
      .cache_line = Parameters::kLinesOf64Bytes,
      .flags = Parameters::kCheckDatagramPort | (can.counters ? Parameters::kCounters : 0),
      .qps = base_and_size(layout.qps),
      .srqs = base_and_size(layout.srqs),
      .cqs = base_and_size(layout.cqs),
      .entry_sizes = cqe_size == 64 ? Parameters::kWideCqes : 0,
      .alternate = layout.alternate.base,
      .aux = layout.aux.base,
      .eqs = base_and_size(layout.eqs) | (can.system_eqs != 0 ? Parameters::kSystemEqs : 0),
      .system_eqs = can.system_eqs,
      .fetches = layout.fetches.base | Layout::kLogFetches,
      .multicast = layout.multicast.base,
      .log_multicast_entry_size = log2_of(layout.multicast.entry_size),
      .log_multicast_buckets = log2_of(layout.multicast.entries / 2),
      .steering = Parameters::kSteerUnicast,
      .log_multicast_entries = log2_of(layout.multicast.entries),
      .keys = layout.keys.base,
      .windows = can.windows ? Parameters::kWindows : uint8_t{0},
      .log_keys = log2_of(layout.keys.entries),
      .mtts = layout.mtts.base,
      .control = layout.control.base,
      .log_uars = log2_of(can.uars.most)};
  return {commands, {Opcode::INIT_HCA}, bytes_of(parameters), {Opcode::CLOSE_HCA}};
}

std::pair<uint32_t, uint32_t> Hca::own_eqs() {
  if (can.system_eqs == 0)
    return {std::max(kEqsInUar * can.uars.reserved, can.eqs.reserved), layout.eqs.entries};
  const auto words = commands.ask<std::array<Be16, 4>>({Opcode::QUERY_FUNC});
  return {words[2], words[3]};
}

}  // namespace rdmapmd::mlx4
