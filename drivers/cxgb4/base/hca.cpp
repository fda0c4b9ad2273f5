#include "cxgb4/base/hca.h"

#include <linux/pci_regs.h>

namespace rdmapmd::cxgb4 {

namespace {

// The names are those of Linux's t4_regs.h, where the first is SGE_CONTROL_A.
constexpr pci::RegisterLe32 kSgeControl{0x1008}, kSgeHostPageSize{0x100c}, kSgeEgressQueuesPerPage{0x1010},
    kSgeFlBufferSize0{0x1044}, kSgeIngressQueuesPerPage{0x10f4}, kTpMtuTable{0x7de4};
constexpr uint32_t kEgrStatusPageSize = 1 << 17;
// Two indirect registers, and a bit of the second.
constexpr uint32_t kTpVlanPriMap = 0x140, kTpIngressConfig = 0x141, kVnic = 1 << 11;

using ParamsCmd = std::array<Words, 7>;

// FW_PARAMS_CMD (Linux: t4_query_params_rw). Returns nothing if the firmware does not know the parameter.
std::optional<uint32_t> try_query_param(Chip& chip, FwParam which) {
  const auto answer = chip.try_run(EINVAL, {CmdOpcode::PARAMS, CmdHeader::kRead, CmdHeader::kOwnPf},
                                   ParamsCmd{{{fmt::underlying(which)}}});
  return answer ? std::optional<uint32_t>(answer->front().second) : std::nullopt;
}

uint32_t query_param(Chip& chip, FwParam which) {
  if (const auto value = try_query_param(chip, which)) return *value;
  throw Failure(ENODEV, "the card's firmware lacks the parameter {:#x}: flash version 1.23 or later",
                fmt::underlying(which));
}

// Reads a _START parameter and the inclusive _END that follows it.
Interval query_interval(Chip& chip, FwParam first) {
  return {query_param(chip, first), query_param(chip, FwParam{fmt::underlying(first) + 0x10000}) + 1};
}

// Returns false if the firmware does not know the parameter.
bool try_set_param(Chip& chip, FwParam which, uint32_t value) {
  return chip
      .try_run(EINVAL, {CmdOpcode::PARAMS, CmdHeader::kWrite, CmdHeader::kOwnPf},
               ParamsCmd{{{fmt::underlying(which), value}}})
      .has_value();
}

// FW_LDST_CMD reads one of the transport processor's indirect registers (Linux: t4_tp_pio_read).
uint32_t read_tp_register(Chip& chip, uint32_t address) {
  constexpr uint16_t kTpPioSpace = 0x10;
  return chip.run({CmdOpcode::LDST, CmdHeader::kRead, kTpPioSpace}, std::array<Words, 7>{{{address}}})
      .body[0]
      .second;
}

// Older firmware lacks the parameter (Linux: t4_init_tp_params).
uint32_t query_filter_mode(Chip& chip) {
  const auto mode_and_mask = try_query_param(chip, FwParam::filter_mode);
  return mode_and_mask ? *mode_and_mask >> 16 : read_tp_register(chip, kTpVlanPriMap);
}

// FW_HELLO_CMD (Linux: t4_fw_hello). The reply says which PF is the master, and whether the card is
// initialised.
uint32_t hello(Chip& chip) {
  constexpr uint32_t kAnyMaster = 0xf << 24, kAsyncNotifyMailbox = kPf << 20, kClearInit = 1 << 16;
  return chip.run({CmdOpcode::HELLO, CmdHeader::kWrite}, Words{kAnyMaster | kAsyncNotifyMailbox | kClearInit})
      .body.first;
}

}  // namespace

// The master PF's initialisation of a cold card (Linux: adap_init0_config).
void Hca::initialise() {
  constexpr uint16_t kConfigFileInFlash = 1 << 11 | 4 << 8 | 31;
  constexpr uint32_t kPioReset = 3, kPagesOf4Kib = 0x22222222;
  // FW_RESET_CMD (Linux: t4_fw_reset).
  chip.run({CmdOpcode::RESET, CmdHeader::kWrite}, Words{kPioReset});
  // Without this, a configuration that has hash filters may get no TCP offload. The value is Linux's.
  try_set_param(chip, FwParam::hashfilter_with_ofld, 0);
  // FW_CAPS_CONFIG_CMD reads the configuration file in flash, or else the firmware's default. Writing the
  // capabilities back selects them.
  auto capabilities = chip.try_run(ENOENT, {CmdOpcode::CAPS_CONFIG, CmdHeader::kRead, 0, kConfigFileInFlash},
                                   CapsConfigCmd{});
  if (!capabilities)
    capabilities = chip.run({CmdOpcode::CAPS_CONFIG, CmdHeader::kRead}, CapsConfigCmd{}).body;
  chip.run({CmdOpcode::CAPS_CONFIG, CmdHeader::kWrite}, *capabilities);
  // The host's page and buffer sizes (Linux: t4_fixup_host_params).
  chip.registers.write(kSgeHostPageSize, kPagesOf4Kib);
  chip.registers.write(kSgeFlBufferSize0, pci::DmaBuffer::kPage);
  chip.registers.write(kSgeControl, chip.registers.read(kSgeControl) & ~kEgrStatusPageSize);
  configure_hma();
  // FW_INITIALIZE_CMD (Linux: t4_fw_initialize).
  chip.run({CmdOpcode::INITIALIZE, CmdHeader::kWrite});
}

// A card that has DRAM reports an HMA size of 0, and older firmware lacks the parameter.
void Hca::configure_hma() {
  if (const uint32_t mebibytes = try_query_param(chip, FwParam::hma_size).value_or(0); mebibytes != 0)
    hma_.emplace(chip, dma, mebibytes).configure();
}

// Initialises the card or waits for the master PF to do so, checks for TCP offload and RDMA, and asks for
// 32-bit port capabilities.
void Hca::attach_to_firmware() {
  const bool is_cold = (hello_reply_ >> 30 & 1) == 0;
  const uint32_t master = hello_reply_ >> 24 & 0xf;
  if (is_cold && master == kPf)
    initialise();
  else if (!is_cold || pci::wait_until(std::chrono::seconds(30), [&] { return chip.is_initialised(); }))
    configure_hma();
  else
    throw Failure(EBUSY, "function {} of the card does not finish initialising it", master);
  const CapsConfigCmd caps = chip.run({CmdOpcode::CAPS_CONFIG, CmdHeader::kRead}, CapsConfigCmd{}).body;
  if (caps.ofldcaps == 0 || caps.rdmacaps == 0)
    throw Failure(ENODEV, "the card's configuration has no TCP offload or no RDMA");
  if (!try_set_param(chip, FwParam::port_caps32, 1))
    throw Failure(ENODEV, "the card's firmware lacks 32-bit port capabilities: flash version 1.23 or later");
}

// Finishes the bring-up after FW_HELLO_CMD, and reads the parameters and the SGE's settings (Linux:
// adap_init0, t4_init_sge_params).
AdapterParams Hca::bring_up() {
  using enum FwParam;
  attach_to_firmware();
  const auto own_nibble = [&](pci::RegisterLe32 which) {
    return chip.registers.read(which) >> 4 * kPf & 0xf;
  };
  const uint32_t control = chip.registers.read(kSgeControl), ntids = query_param(chip, ntid);
  AdapterParams found{.fw_version = query_param(chip, fwrev),
                      .portvec = query_param(chip, portvec),
                      .ntids = ntids,
                      .max_ordird_qp = try_query_param(chip, max_ordird_qp).value_or(8),
                      .max_ird_adapter = try_query_param(chip, max_ird_adapter).value_or(32 * ntids),
                      .filter_mode = query_filter_mode(chip),
                      .has_write_with_imm = try_query_param(chip, rdma_write_with_imm).value_or(0) != 0,
                      .has_viid_smt_extn = try_query_param(chip, opaque_viid_smt_extn).value_or(0) != 0,
                      .has_vnic_ids = (read_tp_register(chip, kTpIngressConfig) & kVnic) != 0,
                      .stids = query_interval(chip, server_start),
                      .l2t = query_interval(chip, l2t_start),
                      .qids = query_interval(chip, sqrq_start),
                      .cqs = query_interval(chip, cq_start),
                      .srqs = try_query_param(chip, srq_start) ? query_interval(chip, srq_start) : Interval{},
                      .tpt = query_interval(chip, stag_start),
                      .pbl = query_interval(chip, pbl_start),
                      .rqt = {query_param(chip, rq_start), query_param(chip, rq_end) + 1},
                      .status_descs = (control & kEgrStatusPageSize) != 0 ? 2U : 1U,
                      .packet_shift = control >> 10 & 7,
                      .fl_buffer_size = chip.registers.read(kSgeFlBufferSize0),
                      .log_page_size = own_nibble(kSgeHostPageSize) + 10,
                      .log_egress_per_page = own_nibble(kSgeEgressQueuesPerPage),
                      .log_ingress_per_page = own_nibble(kSgeIngressQueuesPerPage)};
  // An index of 0xff makes the write select an entry for reading (Linux: t4_read_mtu_tbl).
  for (uint32_t i = 0; i < found.mtus.size(); ++i) {
    chip.registers.write(kTpMtuTable, 0xffU << 24 | i);
    found.mtus[i] = chip.registers.read(kTpMtuTable) & 0x3fff;
  }
  return found;
}

// FW_BYE_CMD (Linux: t4_fw_bye) is sent when the Hca is destroyed, and also if the rest of the bring-up
// fails.
Hca::Hca(std::unique_ptr<pci::Device> device, bool combine_writes)
    : chip(std::move(device)),
      combines_writes(combine_writes),
      hello_reply_(hello(chip)),
      bye_(chip, [this] { chip.run({CmdOpcode::BYE, CmdHeader::kWrite}); }),
      params(bring_up()) {}

}  // namespace rdmapmd::cxgb4
