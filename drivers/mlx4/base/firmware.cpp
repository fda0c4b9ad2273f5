#include "mlx4/base/firmware.h"

#include "mlx4/base/contexts.h"

namespace rdmapmd::mlx4 {

struct Firmware::Facts {
  Be16 pages, major, subminor, minor;
  Unused<2> unused0;
  Be16 interface;
  Unused<36> unused1;
  Be64 error_offset;
  Be32 error_words;
  uint8_t error_bar;  // halved, in the top two bits
};

namespace {

using Page = std::array<uint8_t, 256>;

uint64_t features_in(const Page& page) { return view<Be64>(&page[0x40]); }

void require_features(const Page& page) {
  constexpr std::array<std::pair<unsigned, std::string_view>, 7> kNeeded{{{0, "RC"},
                                                                          {1, "UC"},
                                                                          {2, "UD"},
                                                                          {6, "SRQs"},
                                                                          {30, "RoCE"},
                                                                          {41, "unicast steering"},
                                                                          {42, "multicast steering"}}};
  for (const auto& [bit, name] : kNeeded)
    if ((features_in(page) >> bit & 1) == 0)
      throw Failure(ENODEV, "the card's firmware lacks {}: update it", name);
}

Capabilities capabilities_in(const Page& page) {
  const auto power = [&](size_t at, unsigned mask) { return uint32_t{1} << std::min(page[at] & mask, 31U); };
  const auto half = [&](size_t at) { return uint32_t{view<Be16>(&page[at])}; };
  const auto high = [&](size_t at) { return uint32_t{page[at]} >> 4; };
  const auto has = [&](unsigned bit) { return (features_in(page) >> bit & 1) != 0; };
  const auto has_more = [&](unsigned bit) { return (view<Be32>(&page[0x94]) >> bit & 1) != 0; };
  return {.qps = {power(0x12, 0xf), power(0x13, 0x1f), half(0x82)},
          .srqs = {1U << high(0x14), power(0x15, 0x1f), half(0x8c)},
          .cqs = {power(0x1a, 0xf), power(0x1b, 0x1f), half(0x8a)},
          .eqs = {power(0x1e, 0xf), power(0x1f, 0xf), half(0x88)},
          .keys = {power(0x22, 0xf), power(0x1d, 0x3f), half(0x92)},
          .mtts = {1U << high(0x20), UINT32_MAX, half(0x90)},
          .pds = {high(0x64), power(0x65, 0x3f)},
          .xrc_domains = has(3) ? Capabilities::Resource{high(0x66), std::min(power(0x67, 0x1f), 1U << 16)}
                                : Capabilities::Resource{},
          .uars = {high(0x48), power(0x49, 0x3f) << 8},
          .aux_entry_size = half(0x84),
          .alternate_entry_size = half(0x86),
          .fetch_entry_size = half(0x80),
          .control_entry_size = half(0x8e),
          .system_eqs = half(0x26) & 0xfff,
          .qp_entries = power(0x11, 0x1f),
          .srq_entries = power(0x10, 0x1f),
          .cq_entries = power(0x19, 0x1f),
          .send_sges = page[0x51],
          .receive_sges = page[0x55],
          .send_size = std::min(half(0x52), 1008U),
          .fetches_out = power(0x29, 0x3f),
          .fetches_in = power(0x2b, 0x3f),
          .ports = static_cast<uint8_t>(page[0x37] & 0xf),
          .log_message = static_cast<uint8_t>(page[0x38] & 0x1f),
          .ack_delay = static_cast<uint8_t>(page[0x35] & 0x1f),
          .blue_flame_size = page[0x4c] >= 0x80 ? power(0x4d, 0x1f) / 2 : 0,
          .context_bytes = view<Be64>(&page[0xa0]),
          .xrc = has(3),
          .atomics = has(18),
          .windows = has(16),
          .windows_2b = has_more(1) && has_more(9),
          .counters = has(48),
          .wide_cqes = has(62),
          .roce_v2 = has_more(19)};
}

Capabilities start(Commands& commands) {
  commands.run({Opcode::RUN_FW});
  constexpr std::array<uint8_t, 4> kPagesOf4KiB{0, 0, 1, 0};
  commands.run({Opcode::MOD_STAT_CFG}, bytes_of(kPagesOf4KiB));
  const auto page = commands.ask<Page>({Opcode::QUERY_DEV_CAP});
  require_features(page);
  return capabilities_in(page);
}

}  // namespace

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

Firmware::Firmware(pci::DmaSpace& space, Commands& commands)
    : Firmware(space, commands, [&] {
        constexpr uint16_t kInterface = 3;
        const auto facts = commands.ask<Facts>({Opcode::QUERY_FW});
        if (facts.interface != kInterface)
          throw Failure(ENODEV, "the firmware's command interface is {}, and the driver knows {}",
                        uint16_t{facts.interface}, kInterface);
        commands.watch(space.device.bar(2U * (facts.error_bar >> 6)), facts.error_offset);
        return facts;
      }()) {}

Firmware::Firmware(pci::DmaSpace& space, Commands& commands, const Facts& facts)
    : version(
          fmt::format("{}.{}.{}", uint16_t{facts.major}, uint16_t{facts.minor}, uint16_t{facts.subminor})),
      area_(space, commands, Opcode::MAP_FA, Opcode::UNMAP_FA, facts.pages),
      capabilities(start(commands)) {}

}  // namespace rdmapmd::mlx4
