#include "common/mellanox/hcr/firmware.h"

namespace rdmapmd::mellanox {

namespace {

Firmware::Info query_fw(Hcr& hcr, Family family) {
  constexpr uint16_t kCommandInterface = 3;
  const auto info = hcr.query<Firmware::Info>({Opcode::QUERY_FW});
  if (family == Family::connectx && info.cmd_interface != kCommandInterface)
    throw Failure(ENODEV, "the firmware's command interface is {}, and the driver knows {}",
                  uint16_t{info.cmd_interface}, kCommandInterface);
  return info;
}

// Some InfiniHost cards have locally attached memory (LAM), which the firmware uses as a cache. The others
// fail the command (mthca_ENABLE_LAM). SYS_DIS undoes it (mthca_DISABLE_LAM).
std::unique_ptr<ScopedCommand> enable_lam(Hcr& hcr) try {
  return std::make_unique<ScopedCommand>(hcr, Command{.opcode = Opcode::ENABLE_LAM, .has_outbox = true},
                                         InMailbox{}, Command{Opcode::SYS_DIS});
} catch (const Failure& failure) {
  if (failure.code != ENXIO) throw;
  return nullptr;
}

DevCap run_fw(Hcr& hcr, Family family) {
  hcr.run({Opcode::RUN_FW});
  constexpr std::array<uint8_t, 4> kLogPageSize4KiB{0, 0, 1, 0};
  if (family == Family::connectx)
    hcr.run_optional([&] { hcr.run({Opcode::MOD_STAT_CFG}, bytes_of(kLogPageSize4KiB)); });
  const auto dev_cap = hcr.query<DevCap>({Opcode::QUERY_DEV_CAP});
  for (const auto& [flag, name] :
       {std::pair{DevCap::kRc, "RC"}, {DevCap::kUc, "UC"}, {DevCap::kUd, "UD"}, {DevCap::kSrq, "SRQs"}})
    dev_cap.require(flag, name);
  return dev_cap;
}

}  // namespace

void DevCap::require(Flag flag, std::string_view name) const {
  if (!has(flag)) throw Failure(ENODEV, "the card's firmware lacks {}: update it", name);
}

Capabilities DevCap::common() const {
  return {.qps = {pow2_at(0x12, 0xf), pow2_at(0x13, 0x1f), be16_at(0x82)},
          .srqs = {1U << high_nibble_at(0x14), pow2_at(0x15, 0x1f), be16_at(0x8c)},
          .cqs = {pow2_at(0x1a, 0xf), pow2_at(0x1b, 0x1f), be16_at(0x8a)},
          .eqs = {pow2_at(0x1e, 0xf), pow2_at(0x1f, 0xf), be16_at(0x88)},
          .mpts = {pow2_at(0x22, 0xf), pow2_at(0x1d, 0x3f), be16_at(0x92)},
          .mtts = {1U << high_nibble_at(0x20), 1 << 26, sizeof(Be64)},
          .pds = {high_nibble_at(0x64), pow2_at(0x65, 0x3f)},
          .uars = {high_nibble_at(0x48), pow2_at(0x49, 0x3f) << 8},
          .max_wqes = pow2_at(0x11, 0x1f),
          .max_srq_wqes = pow2_at(0x10, 0x1f),
          .max_cqes = pow2_at(0x19, 0x1f),
          .max_sq_sges = bytes[0x51],
          .max_rq_sges = bytes[0x55],
          .max_send_wqe_size = std::min(be16_at(0x52), 1008U),
          .max_recv_wqe_size = std::min(be16_at(0x56), 512U),
          .max_init_rd_atom = pow2_at(0x29, 0x3f),
          .max_dest_rd_atom = pow2_at(0x2b, 0x3f),
          .cqe_size = 32,
          .ports = static_cast<uint8_t>(bytes[0x37] & 0xf),
          .ack_delay = static_cast<uint8_t>(bytes[0x35] & 0x1f),
          .max_icm_size = view<Be64>(&bytes[0xa0]),
          .atomics = has(kAtomic)};
}

IcmChunk::IcmChunk(pci::DmaSpace& space, Hcr& hcr, Opcode setup, uint64_t icm_address)
    : memory_(space, kIcmChunkSize, kIcmChunkSize) {
  const std::array<Be64, 2> mapping{icm_address,
                                    memory_.address() | log2_of(kIcmChunkSize / pci::DmaBuffer::kPage)};
  hcr.run({setup, 1}, bytes_of(mapping));
}

FirmwareArea::FirmwareArea(pci::DmaSpace& space, Hcr& hcr, Opcode setup, Opcode teardown, uint64_t pages)
    : chunks_(hcr, teardown) {
  while (chunks_.size() * kIcmChunkSize < pages * pci::DmaBuffer::kPage)
    chunks_.emplace_back(space, hcr, setup);
}

Firmware::Firmware(pci::DmaSpace& space, Hcr& hcr, Family family)
    : info(query_fw(hcr, family)),
      lam_(family == Family::infinihost ? enable_lam(hcr) : nullptr),
      fw_area_(space, hcr, Opcode::MAP_FA, Opcode::UNMAP_FA, info.pages),
      dev_cap(run_fw(hcr, family)) {}

std::string Firmware::version() const {
  return fmt::format("{}.{}.{}", uint16_t{info.major}, uint16_t{info.minor}, uint16_t{info.subminor});
}

}  // namespace rdmapmd::mellanox
