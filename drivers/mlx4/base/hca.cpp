#include "mlx4/base/hca.h"

#include "mlx4/base/port.h"
#include "mlx4/base/send_ring.h"

namespace rdmapmd::mlx4 {
namespace {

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

bool has_more(const CapabilityPage& page, unsigned bit) {
  return (view<Be32>(&page.bytes[0x94]) >> bit & 1) != 0;
}

Hca::Features features_in(const CapabilityPage& page) {
  return {.system_eqs = page.half(0x26) & 0xfff,
          .blue_flame_size = page.bytes[0x4c] >= 0x80 ? page.power(0x4d, 0x1f) / 2 : 0,
          .counters = page.has(48),
          .roce_v2 = has_more(page, 19)};
}

Capabilities capabilities_in(const CapabilityPage& page, bool wide_cqes) {
  constexpr uint32_t kMostEqs = 512;
  page.require(41, "unicast steering");
  page.require(42, "multicast steering");
  Capabilities can = page.common();
  const uint32_t system_eqs = features_in(page).system_eqs;
  can.eqs.most = system_eqs != 0 ? std::bit_ceil(system_eqs) : std::min(can.eqs.most, kMostEqs);
  can.uars.reserved = std::max(can.uars.reserved, kFirstUar);
  can.xrc = page.has(3);
  if (can.xrc) can.xrc_domains = {page.high(0x66), std::min(page.power(0x67, 0x1f), 1U << 16)};
  can.aux_entry_size = page.half(0x84);
  can.alternate_entry_size = page.half(0x86);
  can.fetch_entry_size = page.half(0x80);
  can.control_entry_size = page.half(0x8e);
  can.multicast_entry_size = 1024;
  if (wide_cqes && page.has(62)) can.cqe_size = 64;
  can.read_ahead = 2048;
  can.inline_reach = kChunk;
  can.least_receive_stride = sizeof(DataSegment);
  can.log_message = page.bytes[0x38] & 0x1f;
  can.windows = page.has(16);
  can.windows_2b = has_more(page, 1) && has_more(page, 9);
  return can;
}

// In a cache line of its own.
struct LoneRecord final : Record {
  explicit LoneRecord(pci::DmaSpace& space) : memory(space, kCacheLine, kCacheLine) {
    words = &view<Be32>(memory.data());
    name = memory.address();
  }

  pci::DmaBuffer memory;
};

}  // namespace

Hca::Hca(std::unique_ptr<pci::Device> device, uint32_t queues, bool wide_cqes)
    : mellanox::Hca(std::move(device), Family::connectx, queues,
                    [=](const CapabilityPage& page) { return capabilities_in(page, wide_cqes); }),
      has(features_in(firmware.page)),
      running_(initialize()) {
  const auto [first, end] = own_eqs();
  eqs.add(first, std::min(end, kNamedEqs));
  commands.run({Opcode::CONF_SPECIAL_QP, special_qp(0, 1)});
}

Lease Hca::initialize() {
  const Parameters parameters{
      .version = Parameters::kVersion,
      .cache_line = Parameters::kLinesOf64Bytes,
      .flags = Parameters::kCheckDatagramPort | (has.counters ? Parameters::kCounters : 0),
      .qps = layout.qps.base_and_size(),
      .srqs = layout.srqs.base_and_size(),
      .cqs = layout.cqs.base_and_size(),
      .entry_sizes = can.cqe_size == 64 ? Parameters::kWideCqes : 0,
      .alternate = layout.alternate.base,
      .aux = layout.aux.base,
      .eqs = layout.eqs.base_and_size() | (has.system_eqs != 0 ? Parameters::kSystemEqs : 0),
      .system_eqs = has.system_eqs,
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
  if (has.system_eqs == 0)
    return {std::max(kEqsInUar * firmware.page.high(0x48), can.eqs.reserved), layout.eqs.entries};
  const auto words = commands.ask<std::array<Be16, 4>>({Opcode::QUERY_FUNC});
  return {words[2], words[3]};
}

// A CQ's alarm is the second word of its consumer's record.
std::unique_ptr<Record> Hca::make_record(Record::Kind kind, uint32_t /*uar*/, uint32_t /*queue*/) {
  return kind == Record::Kind::alarm ? nullptr : std::make_unique<LoneRecord>(dma);
}

Lease Hca::hand_over(const EqTerms& eq) {
  const EqContext context{.flags = EqContext::kArmed,
                          .log_entries = log2_of(eq.entries),
                          .vector = static_cast<uint8_t>(eq.vector),
                          .placement = Placement::of(eq.ring)};
  return {
      commands, {Opcode::SW2HW_EQ, eq.number}, bytes_of(context), withdrawal(Opcode::HW2SW_EQ, eq.number)};
}

Lease Hca::hand_over(const CqTerms& cq) {
  const CqContext context{.log_entries_and_uar = uint32_t{log2_of(cq.entries)} << 24 | cq.uar,
                          .eq = static_cast<uint8_t>(cq.eq),
                          .placement = Placement::of(cq.ring),
                          .record = cq.consumer.name};
  return {
      commands, {Opcode::SW2HW_CQ, cq.number}, bytes_of(context), withdrawal(Opcode::HW2SW_CQ, cq.number)};
}

Lease Hca::hand_over(const SrqTerms& srq) {
  const SrqContext context{.log_entries_and_number = uint32_t{log2_of(srq.entries)} << 24 | srq.number,
                           .log_stride = log2_of(srq.stride / 16),
                           .xrc_domain = static_cast<uint16_t>(srq.xrc_domain),
                           .cq = srq.xrc_cq,
                           .placement = Placement::of(srq.ring),
                           .pd = srq.pd,
                           .record = srq.record.name};
  return {commands,
          {Opcode::SW2HW_SRQ, srq.number},
          bytes_of(context),
          withdrawal(Opcode::HW2SW_SRQ, srq.number)};
}

void Hca::resize_cq(uint32_t number, uint32_t entries, const Ring& ring) {
  commands.run({Opcode::MODIFY_CQ, number},
               bytes_of(CqContext{.log_entries_and_uar = uint32_t{log2_of(entries)} << 24,
                                  .placement = Placement::of(ring)}));
}

void Hca::ring_eq(uint32_t number, uint32_t consumed, bool arms) {
  doorbells.write(pci::Register32{number / kEqsInUar * kUarSize + 0x800 + number % kEqsInUar * size_t{8}},
                  (arms ? 1U << 31 : 0) | (consumed & 0xffffff));
}

Completion Hca::read_completion(const uint8_t* entry, bool infiniband) const {
  const auto& cqe = view<Cqe>(entry);
  Completion completion{{.qp_num = cqe.qp()}, cqe.is_of_send(), cqe.index};
  if (completion.of_send) return describe_send(cqe, completion.wc), completion;
  describe_receive(cqe, completion.wc);
  describe_sender(cqe, infiniband, completion.wc);
  if (cqe.is_of_target()) completion.xrc_srq = cqe.srq();
  return completion;
}

// This command's variant is what makes the port an InfiniBand one. Its buffers may not do for 8 lanes at the
// largest MTU.
std::unique_ptr<Lease> Hca::start_infiniband(uint8_t port, uint32_t capabilities) {
  constexpr uint32_t kSetsMtuAndLanes = 3 << 21;
  const uint32_t mtu = PortFacts::of(*this, port).path_mtu & 0xfU;
  for (uint32_t lanes = 8;; lanes /= 2) try {
      commands.run({Opcode::SET_PORT, port},
                   bytes_of(std::array<Be32, 2>{kSetsMtuAndLanes | mtu << 12 | lanes << 4, capabilities}));
      return std::make_unique<Lease>(commands, Command{Opcode::INIT_PORT, port}, Input{},
                                     Command{Opcode::CLOSE_PORT, port});
    } catch (const Failure& failure) {
      if (failure.code != ENOMEM || lanes == 1) throw;
    }
}

}  // namespace rdmapmd::mlx4
