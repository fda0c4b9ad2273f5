#include "cxgb4/base/hca.h"

#include <linux/pci_regs.h>

namespace rdmapmd::cxgb4 {

namespace {

constexpr pci::LittleRegister kEngineControl{0x1008}, kPageSizes{0x100c}, kEgressPerPage{0x1010},
    kFirstBufferSize{0x1044}, kIngressPerPage{0x10f4}, kMtuTable{0x7de4};
constexpr uint32_t kLongStatus = 1 << 17;

using Parameters = std::array<Words, 7>;

std::optional<uint32_t> try_get(Chip& chip, Parameter which) {
  const auto answer = chip.try_run(EINVAL, {Opcode::PARAMS, Head::kRead, Head::kOwnFunction},
                                   Parameters{{{fmt::underlying(which)}}});
  return answer ? std::optional<uint32_t>(answer->front().second) : std::nullopt;
}

uint32_t get(Chip& chip, Parameter which) {
  if (const auto value = try_get(chip, which)) return *value;
  throw Failure(ENODEV, "the card's firmware lacks the parameter {:#x}: flash version 1.23 or later",
                fmt::underlying(which));
}

Span span_from(Chip& chip, Parameter first) {
  return {get(chip, first), get(chip, Parameter{fmt::underlying(first) + 0x10000}) + 1};
}

// With the configuration in flash, or else the firmware's own.
void initialise(Chip& chip) {
  constexpr uint16_t kInFlash = 1 << 11 | 4 << 8 | 31;
  constexpr uint32_t kResetAll = 3, kPagesOf4Kib = 0x22222222;
  chip.run({Opcode::RESET, Head::kWrite}, Words{kResetAll});
  auto capabilities = chip.try_run(ENOENT, {Opcode::CAPS_CONFIG, Head::kRead, 0, kInFlash}, Capabilities{});
  if (!capabilities) capabilities = chip.run({Opcode::CAPS_CONFIG, Head::kRead}, Capabilities{}).body;
  chip.run({Opcode::CAPS_CONFIG, Head::kWrite}, *capabilities);
  chip.registers.write(kPageSizes, kPagesOf4Kib);
  chip.registers.write(kFirstBufferSize, pci::DmaBuffer::kPage);
  chip.registers.write(kEngineControl, chip.registers.read(kEngineControl) & ~kLongStatus);
  chip.run({Opcode::INITIALIZE, Head::kWrite});
}

uint32_t greet(Chip& chip) {
  constexpr uint32_t kAnyMaster = 0xf << 24, kNewsHere = kFunction << 20, kStartAnewIfAlone = 1 << 16;
  return chip.run({Opcode::HELLO, Head::kWrite}, Words{kAnyMaster | kNewsHere | kStartAnewIfAlone})
      .body.first;
}

void join(Chip& chip, uint32_t greeting) {
  const bool is_cold = (greeting >> 30 & 1) == 0, is_master = (greeting >> 24 & 0xf) == kFunction;
  if (is_cold && is_master)
    initialise(chip);
  else if (is_cold && !pci::wait_until(std::chrono::seconds(30), [&] { return chip.is_initialised(); }))
    throw Failure(EBUSY, "function {} of the card does not finish initialising it", greeting >> 24 & 0xf);
  const Capabilities can = chip.run({Opcode::CAPS_CONFIG, Head::kRead}, Capabilities{}).body;
  if (can.tcp == 0 || can.rdma == 0)
    throw Failure(ENODEV, "the card's configuration has no TCP offload or no RDMA");
  chip.run({Opcode::PARAMS, Head::kWrite, Head::kOwnFunction},
           Parameters{{{fmt::underlying(Parameter::wide_port_capabilities), 1}}});
}

Facts learn(Chip& chip, uint32_t greeting) {
  using enum Parameter;
  join(chip, greeting);
  const auto own_nibble = [&](pci::LittleRegister which) {
    return chip.registers.read(which) >> 4 * kFunction & 0xf;
  };
  const uint32_t control = chip.registers.read(kEngineControl);
  Facts facts{.version = get(chip, version),
              .ports = get(chip, ports),
              .connections = get(chip, connections),
              .reads_per_qp = get(chip, reads_per_qp),
              .reads_in_all = get(chip, reads_in_all),
              .filter_mode = get(chip, filter_mode) >> 16,
              .writes_immediate = try_get(chip, write_immediate).value_or(0) != 0,
              .names_source_mac = try_get(chip, names_source_mac).value_or(0) != 0,
              .servers = span_from(chip, first_server),
              .routes = span_from(chip, first_route),
              .queues = span_from(chip, first_queue),
              .cqs = span_from(chip, first_cq),
              .srqs = try_get(chip, first_srq) ? span_from(chip, first_srq) : Span{},
              .key_table = span_from(chip, first_key),
              .page_lists = span_from(chip, first_page_list),
              .receive_table = {get(chip, first_receive), get(chip, last_receive) + 1},
              .status_slots = (control & kLongStatus) != 0 ? 2U : 1U,
              .packet_shift = control >> 10 & 7,
              .buffer_size = chip.registers.read(kFirstBufferSize),
              .log_page_size = own_nibble(kPageSizes) + 10,
              .log_egress_per_page = own_nibble(kEgressPerPage),
              .log_ingress_per_page = own_nibble(kIngressPerPage)};
  for (uint32_t i = 0; i < facts.mtus.size(); ++i) {
    chip.registers.write(kMtuTable, 0xffU << 24 | i);
    facts.mtus[i] = chip.registers.read(kMtuTable) & 0x3fff;
  }
  return facts;
}

}  // namespace

Hca::Hca(std::unique_ptr<pci::Device> device, bool combine_writes)
    : chip(std::move(device)),
      combines_writes(combine_writes),
      greeting_(greet(chip)),
      farewell_(chip, [this] { chip.run({Opcode::BYE, Head::kWrite}); }),
      facts(learn(chip, greeting_)) {}

}  // namespace rdmapmd::cxgb4
