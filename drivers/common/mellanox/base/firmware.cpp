#include "common/mellanox/base/firmware.h"

namespace rdmapmd::mellanox {

namespace {

Firmware::Facts facts_of(pci::Device& device, Commands& commands, Family family) {
  constexpr uint16_t kInterface = 3;
  const auto facts = commands.ask<Firmware::Facts>({Opcode::QUERY_FW});
  const bool connectx = family == Family::connectx;
  if (connectx && facts.interface != kInterface)
    throw Failure(ENODEV, "the firmware's command interface is {}, and the driver knows {}",
                  uint16_t{facts.interface}, kInterface);
  pci::Bar& bar = device.bar(connectx ? 2U * (facts.error_bar >> 6) : 0);
  commands.watch(bar, facts.error_offset % bar.size());
  return facts;
}

// Some InfiniHost cards have memory of their own, which the firmware uses as a cache.
std::unique_ptr<Lease> enable_own_memory(Commands& commands) try {
  return std::make_unique<Lease>(commands, Command{.opcode = Opcode::ENABLE_LAM, .answers = true}, Input{},
                                 Command{Opcode::SYS_DIS});
} catch (const Failure& failure) {
  if (failure.code != ENXIO) throw;
  return nullptr;
}

CapabilityPage start(Commands& commands, Family family) {
  commands.run({Opcode::RUN_FW});
  constexpr std::array<uint8_t, 4> kPagesOf4KiB{0, 0, 1, 0};
  if (family == Family::connectx) commands.run({Opcode::MOD_STAT_CFG}, bytes_of(kPagesOf4KiB));
  const auto page = commands.ask<CapabilityPage>({Opcode::QUERY_DEV_CAP});
  for (const auto& [feature, name] : {std::pair{0U, "RC"}, {1U, "UC"}, {2U, "UD"}, {6U, "SRQs"}})
    page.require(feature, name);
  return page;
}

}  // namespace

void CapabilityPage::require(unsigned feature, std::string_view name) const {
  if (!has(feature)) throw Failure(ENODEV, "the card's firmware lacks {}: update it", name);
}

Capabilities CapabilityPage::common() const {
  return {.qps = {power(0x12, 0xf), power(0x13, 0x1f), half(0x82)},
          .srqs = {1U << high(0x14), power(0x15, 0x1f), half(0x8c)},
          .cqs = {power(0x1a, 0xf), power(0x1b, 0x1f), half(0x8a)},
          .eqs = {power(0x1e, 0xf), power(0x1f, 0xf), half(0x88)},
          .keys = {power(0x22, 0xf), power(0x1d, 0x3f), half(0x92)},
          .mtts = {1U << high(0x20), 1 << 26, sizeof(Be64)},
          .pds = {high(0x64), power(0x65, 0x3f)},
          .uars = {high(0x48), power(0x49, 0x3f) << 8},
          .qp_entries = power(0x11, 0x1f),
          .srq_entries = power(0x10, 0x1f),
          .cq_entries = power(0x19, 0x1f),
          .send_sges = bytes[0x51],
          .receive_sges = bytes[0x55],
          .send_size = std::min(half(0x52), 1008U),
          .fetches_out = power(0x29, 0x3f),
          .fetches_in = power(0x2b, 0x3f),
          .cqe_size = 32,
          .ports = static_cast<uint8_t>(bytes[0x37] & 0xf),
          .ack_delay = static_cast<uint8_t>(bytes[0x35] & 0x1f),
          .context_bytes = view<Be64>(&bytes[0xa0]),
          .atomics = has(18)};
}

Loan::Loan(pci::DmaSpace& space, Commands& commands, Opcode give, uint64_t place)
    : memory_(space, kLoanSize, kLoanSize) {
  const std::array<Be64, 2> run{place, memory_.address() | log2_of(kLoanSize / pci::DmaBuffer::kPage)};
  commands.run({give, 1}, bytes_of(run));
}

Area::Area(pci::DmaSpace& space, Commands& commands, Opcode give, Opcode take_back, uint64_t pages)
    : loans_(commands, take_back) {
  while (loans_.size() * kLoanSize < pages * pci::DmaBuffer::kPage)
    loans_.emplace_back(space, commands, give);
}

Firmware::Firmware(pci::DmaSpace& space, Commands& commands, Family family)
    : facts(facts_of(space.device, commands, family)),
      own_memory_(family == Family::infinihost ? enable_own_memory(commands) : nullptr),
      area_(space, commands, Opcode::MAP_FA, Opcode::UNMAP_FA, facts.pages),
      page(start(commands, family)) {}

std::string Firmware::version() const {
  return fmt::format("{}.{}.{}", uint16_t{facts.major}, uint16_t{facts.minor}, uint16_t{facts.subminor});
}

}  // namespace rdmapmd::mellanox
