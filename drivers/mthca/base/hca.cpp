#include "mthca/base/hca.h"

#include "mthca/base/entries.h"

namespace rdmapmd::mthca {
namespace {

// A UAR's context holds the records of its queues. This size is one piece of context memory.
constexpr uint32_t kRecords = kLoanSize / sizeof(Be64);

struct Parameters {
  static constexpr uint32_t kCheckDatagramPort = 1;

  Unused<20> unused0;
  Be32 flags;
  Unused<24> unused1;
  Be64 qps;  // in this and the like, the low five bits are the log of the size
  Unused<8> unused2;
  Be64 ees, srqs, cqs;
  Unused<8> unused3;
  Be64 aux;
  Unused<8> unused4;
  Be64 ee_aux;
  Unused<8> unused5;
  Be64 eqs;
  Unused<8> unused6;
  Be64 fetches;
  Unused<40> unused7;
  Be64 multicast;
  Unused<8> unused8;
  Be32 log_multicast_entry_size, multicast_buckets, log_multicast_entries;
  Unused<20> unused9;
  Be64 keys;
  Be32 log_keys;
  Unused<4> unused10;
  Be64 mtts;
  Unused<33> unused11;
  uint8_t log_uar_context_pages, log_uars;
  Unused<5> unused12;
  Be64 uar_scratch, uar_contexts;
};
static_assert(offsetof(Parameters, eqs) == 0x80 && offsetof(Parameters, keys) == 0xf0 &&
              offsetof(Parameters, uar_scratch) == 0x130);

Capabilities capabilities_in(const CapabilityPage& page) {
  Capabilities can = page.common();
  can.eqs.most = std::min(page.power(0x1f, 7), 32U);  // one register arms them all
  can.mtts.most = 1 << 23;
  ++can.uars.reserved;  // as under Linux
  can.aux_entry_size = page.half(0x86);
  can.fetch_entry_size = 32;
  can.multicast_entry_size = 256;
  can.uar_context_size = kLoanSize;
  can.uar_scratch_size = page.half(0x8e);
  can.ee_entry_size = page.half(0x80);
  can.send_size = std::min(can.send_size, page.half(0x56));
  can.inline_reach = 1024;
  can.receive_header = sizeof(LinkSegment);
  can.least_receive_stride = 64;
  can.log_message = 31;
  return can;
}

// Its second word says whose it is.
struct PlacedRecord final : Record {
  PlacedRecord(RangePool& places, bool from_the_end, uint8_t* context, uint32_t tag) : place(places) {
    name = from_the_end ? kRecords - 1 - place.start() : place.start();
    words = &view<Be32>(context + name * sizeof(Be64));
    set(0);
    set(tag, 1);
  }
  ~PlacedRecord() override { set(0, 1); }

  Number place;
};

}  // namespace

Hca::Places::Places()
    : rung("doorbell records of the poll group", 0, kRecords / 2),
      silent("doorbell records of the poll group", 0, kRecords / 2) {}

Hca::Hca(std::unique_ptr<pci::Device> device, uint32_t queues)
    : mellanox::Hca(std::move(device), Family::infinihost, queues, capabilities_in),
      running_(initialize()),
      qp0s_(configure_special_qps(0)),
      qp1s_(configure_special_qps(1)) {
  eqs.add(can.eqs.reserved, can.eqs.most);
}

Lease Hca::initialize() {
  const Parameters parameters{.flags = Parameters::kCheckDatagramPort,
                              .qps = layout.qps.base_and_size(),
                              .ees = layout.ees.base,
                              .srqs = layout.srqs.base_and_size(),
                              .cqs = layout.cqs.base_and_size(),
                              .aux = layout.aux.base,
                              .ee_aux = layout.ee_aux.base,
                              .eqs = layout.eqs.base_and_size(),
                              .fetches = layout.fetches.base,
                              .multicast = layout.multicast.base,
                              .log_multicast_entry_size = log2_of(layout.multicast.entry_size),
                              .multicast_buckets = static_cast<uint32_t>(layout.multicast.entries / 2),
                              .log_multicast_entries = log2_of(layout.multicast.entries),
                              .keys = layout.keys.base,
                              .log_keys = log2_of(layout.keys.entries),
                              .mtts = layout.mtts.base,
                              .log_uar_context_pages = log2_of(kLoanSize / pci::DmaBuffer::kPage),
                              .log_uars = log2_of(can.uars.most),
                              .uar_scratch = layout.uar_scratch.base,
                              .uar_contexts = layout.uar_contexts.base};
  return {commands, {Opcode::INIT_HCA}, bytes_of(parameters), {Opcode::CLOSE_HCA}};
}

Lease Hca::configure_special_qps(uint8_t which) {
  return {commands,
          {Opcode::CONF_SPECIAL_QP, special_qp(which, 1), which},
          {},
          {Opcode::CONF_SPECIAL_QP, 0, which}};
}

std::unique_ptr<Record> Hca::make_record(Record::Kind kind, uint32_t uar, uint32_t queue) {
  memory.provide(layout.uar_contexts, uar);
  const bool rung = kind == Record::Kind::alarm || kind == Record::Kind::sends;
  const std::scoped_lock lock(mutex_);
  Places& places = places_[uar];
  return std::make_unique<PlacedRecord>(rung ? places.rung : places.silent, !rung,
                                        memory.find(layout.uar_contexts, uar),
                                        queue << 8 | static_cast<uint32_t>(kind) << 5);
}

Lease Hca::hand_over(const EqTerms& eq) {
  const EqContext context{.flags = EqContext::kOwnedByCard | kTranslated | EqContext::kArmed,
                          .log_entries = log2_of(eq.entries),
                          .interrupt = static_cast<uint8_t>(EqContext::kFirstVector + eq.vector),
                          .pd = own_pd(),
                          .key = eq.ring.key()};
  return {
      commands, {Opcode::SW2HW_EQ, eq.number}, bytes_of(context), withdrawal(Opcode::HW2SW_EQ, eq.number)};
}

Lease Hca::hand_over(const CqTerms& cq) {
  const CqContext context{.flags = kTranslated,
                          .log_entries_and_uar = uint32_t{log2_of(cq.entries)} << 24 | cq.uar,
                          .error_eq = cq.error_eq,
                          .eq = cq.eq,
                          .pd = own_pd(),
                          .key = cq.ring.key(),
                          .number = cq.number,
                          .consumer_record = static_cast<uint32_t>(cq.consumer.name),
                          .alarm_record = static_cast<uint32_t>(cq.alarm->name)};
  return {
      commands, {Opcode::SW2HW_CQ, cq.number}, bytes_of(context), withdrawal(Opcode::HW2SW_CQ, cq.number)};
}

Lease Hca::hand_over(const SrqTerms& srq) {
  const SrqContext context{.log_entries_and_number = uint32_t{log2_of(srq.entries)} << 24 | srq.number,
                           .key = srq.ring.key(),
                           .record = static_cast<uint32_t>(srq.record.name),
                           .log_stride_and_uar = uint32_t{log2_of(srq.stride / 16)} << 29 | srq.uar,
                           .eq_and_pd = srq.eq << 24 | srq.pd};
  return {commands,
          {Opcode::SW2HW_SRQ, srq.number},
          bytes_of(context),
          withdrawal(Opcode::HW2SW_SRQ, srq.number)};
}

void Hca::resize_cq(uint32_t number, uint32_t entries, const Ring& ring) {
  constexpr uint8_t kInPlace = 1;
  commands.run(
      {Opcode::MODIFY_CQ, number, kInPlace},
      bytes_of(CqContext{.log_entries_and_uar = uint32_t{log2_of(entries)} << 24, .key = ring.key()}));
}

void Hca::ring_eq(uint32_t number, uint32_t consumed, bool arms) {
  pci::Bar& registers = dma.device.bar(0);
  registers.write(pci::Register32{firmware.facts.eq_consumer_offset % registers.size() + number * size_t{8}},
                  consumed);
  if (arms)
    registers.write(pci::Register32{firmware.facts.eq_arm_offset % registers.size() + 4}, 1U << number);
}

Completion Hca::read_completion(const uint8_t* entry, bool /*infiniband*/) const {
  const auto& cqe = view<Cqe>(entry);
  Completion completion{.wc = {.qp_num = cqe.qp}, .of_send = cqe.is_of_send(), .place = cqe.offset};
  if (completion.of_send)
    describe_send(cqe, completion.wc);
  else
    describe_receive(cqe, true, completion.wc);
  return completion;
}

// The port gets all that the card can give it.
std::unique_ptr<Lease> Hca::start_infiniband(uint8_t port, uint32_t capabilities) {
  const CapabilityPage& page = firmware.page;
  const uint32_t mtu_and_widths = page.bytes[0x36], lanes = page.high(0x37);
  const std::array<Be32, 3> limits{mtu_and_widths << 8 | lanes << 4, gids_of_a_port(), page.power(0x3f, 0xf)};
  auto running = std::make_unique<Lease>(commands, Command{Opcode::INIT_PORT, port}, bytes_of(limits),
                                         Command{Opcode::CLOSE_PORT, port});
  commands.run({Opcode::SET_PORT, port}, bytes_of(std::array<Be32, 2>{0, capabilities}));
  return running;
}

uint8_t Hca::rate_code(uint8_t wanted, const ibv_port_attr& port) const {
  constexpr uint8_t kFull = 0, kQuarter = 1, kEighth = 2, kHalf = 3;
  // In units of 2.5 Gb/s, by ibv_rate and by the bit of a width. The ports reach 20 Gb/s.
  constexpr std::array kRates{0, 0, 1, 4, 0, 2};
  constexpr std::array kLanes{1, 4, 8, 12};
  const int limit = wanted < kRates.size() ? kRates[wanted] : 0;
  const int own = kLanes[std::min<size_t>(log2_of(port.active_width), kLanes.size() - 1)] * port.active_speed;
  if (limit == 0 || limit >= own) return kFull;
  const uint8_t code = 2 * limit >= own ? kHalf : 4 * limit >= own ? kQuarter : kEighth;
  return (firmware.page.half(0x3c) >> code & 1) != 0 ? code : kQuarter;
}

}  // namespace rdmapmd::mthca
